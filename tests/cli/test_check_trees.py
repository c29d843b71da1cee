"""`check` on a Salt tree lists all that will not run, on every branch."""

import json

from support.site import sentinel, write

#: A line that ends in `#!` must be reported, and no other.
TREE = {
    "states/top.sls": """\
        base:
          '*': [good]
          {% if grains.os == 'Plan9' %}
          'web*': [absent] #!
          {% endif %}
          'a and (b': [good] #!
        """,
    "states/good.sls": """\
        include:
          - web
        {% for name, user in pillar.get('users', {}).items() %}
        {{ name }}:
          user.present:
            - shell: {{ user.shell | default('/bin/sh') }}
            - groups:
              - staff
          file:
            - managed
            - context:
                anything: {{ salt.pillar.get('x') | yaml }}
            - contents: |
                - not: an argument
            - require:
              - pkg: x
        {% endfor %}
        """,
    "states/web/init.sls": """\
        {% if grains.os == 'Windows' %}
        a:
          win_dacl.present: #!
            - name: x
        {% else %}
        a:
          file.managed:
            - name: /a
            - win_owner: x #!
            - parallel: true #!
        {% endif %}
        b: lvm.lv_present #!
        {% set c = salt['lvm.pvdisplay']() %} #!
        {% set d = salt.pillar.get('a', defualt=1) %} #!
        {% set e = 1 | no_such_filter %} #!
        extend:
          a:
            file.managed:
              - mdoe: 644 #!
        """,
    "states/web/conf.jinja": "a\n{{ salt['zfs.list']() }} #!\n",
    "states/broken.sls": "a: test.nop\n{% endif %} #!\n",
    "states/twice.sls": "a: test.nop\na: test.nop #!\n",
    "states/code.sls": "#!py #!\n",
    "states/_modules/mine.py": "x = 1 #!\n",
    "pillar/top.sls": "base:\n  'G@role:db': [db]\n  db1: [db]\n",
    "pillar/db.sls": "a: 1\nb: {{ salt['cmd.run']('id') }} #!\n",
}


def test_check_lists_every_line_that_will_not_run(tmp_path):
    expected = set()
    for name, text in TREE.items():
        lines = write(tmp_path / name, text).read_text().split("\n")
        expected |= {(name, n) for n, line in enumerate(lines, 1) if line.endswith("#!")}
    found = json.loads(sentinel("-c", tmp_path, "check", "--out=json", status=2).stdout)
    places = [(e["file"].removeprefix(f"{tmp_path}/"), e["line"]) for e in found["errors"]]
    assert sorted(places) == sorted(expected)
    (notice,) = found["notices"]
    assert notice.startswith(f"{tmp_path}/pillar/top.sls:2: pillar is assigned by grains")
