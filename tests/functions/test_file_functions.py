"""The functions of `file`, called from one template by Salt and by Sentinel."""

import json

from support.file_cases import lay_out, tree
from support.salt_programs import salt_call
from support.site import write
from support.states import StateHost

FILES = {
    "a": {"text": "one\n#two\nthree", "mode": 640, "owner": 2},
    "l": {"link": "a"},
    "s/B.log": "x" * 2000,
    "s/t/c.log": "one\n",
}
CALLS = """
file_exists('~/l')
file_exists('~/s')
directory_exists('~/s')
is_link('~/l')
readlink('~/l')
readlink('~/l', canonicalize=True)
readdir('~/s') | sort
read('~/a')
contains('~/a', 'two')
contains('~/none', 'two')
contains_regex('~/a', '^two', lchar='#')
search('~/a', '^three')
search('~/a', 'ONE', flags=['IGNORECASE'])
search('~/none', 'a', ignore_if_missing=True)
grep('~/a', 'T', '-i').stdout
stats('~/l').mode
stats('~/s').type
stats('~/a', 'md5').sum
get_hash('~/a')
get_mode('~/a')
get_user('~/l')
get_group('~/l', follow_symlinks=False)
find('~/s')
find('~/s', name='*.log', size='+1k')
find('~/s', iname='b*', print='name,size,mode,user')
find('~/s', type='d', mindepth=1)
find('~/s', maxdepth=1, regex='.*log')
find('~/s', grep='one', owner='root', mtime='-1h')
find('~/s', mtime='+1d')
dirname('~/a')
basename('~/a')
join('/a', 'b', 'c')
normpath('/a/../b//c')
touch('~/new')
set_mode('~/new', '0600')
chown('~/new', 'bin', 'daemon')
mkdir('~/m/n', mode='0750')
makedirs('~/p/q/file', user='bin') and None
write('~/w', 'a', 'b')
append('~/w', 'c', 'd')
append('~/a', 'four')
replace('~/w', '^b', 'B', backup=False)
replace('~/w', 'a', 'z', dry_run=True, show_changes=False)
line('~/w', 'x', mode='insert', after='c')
blockreplace('~/w', '<', '>', 'in\\n', append_if_not_found=True, backup=False)
copy('~/w', '~/w2')
copy('~/s', '~/s2', recurse=True)
rename('~/w2', '~/w3') and None
symlink('w', '~/l2')
remove('~/s/t')
remove('~/none')
""".strip().splitlines()


def test_the_functions_answer_and_act_as_in_salt(host, new_machine, tmp_path):
    text = "".join(f"{{{{ (salt.file.{call}) | json }}}}\n" for call in CALLS)
    template = write(tmp_path / "calls", text.replace("~/", "/srv/d/"))
    ends = []
    for each, call in (
        (host, StateHost.call),
        (StateHost(new_machine(), tmp_path / "b"), salt_call),
    ):
        lay_out(folder := each.machine.path("/srv/d"), FILES)
        told = call(each, "slsutil.renderer", str(template), "default_renderer=jinja")
        answers = dict(zip(CALLS, map(json.loads, told.splitlines()), strict=True))
        ends.append(answers | tree(folder))
    assert ends[0] == ends[1]
