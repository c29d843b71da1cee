served:
  s.sh: "#!/bin/sh\necho \"$# $1 $V $(id -un)\" > out\n"
  t.sh: "#!/bin/sh\necho {{ v }} > out\n"
  bad.sh: "#!/bin/sh\nexit 3\n"

run: {cmd.run: {name: echo a | tr a b > ~/f}, ends: always, want: {f: "b\n"}}
run-creates: {cmd.run: {name: touch ~/f, creates: ~/f}, ends: once}
run-unless: {cmd.run: {name: touch ~/f, unless: "true"}, ends: unchanged}
run-cwd: {cmd.run: {name: pwd > f, cwd: ~/}, ends: always}
run-home: {cmd.run: {name: pwd > ~/f}, ends: always}
run-env: {cmd.run: {name: echo $A $B > ~/f, env: [{A: x y}, {B: "2"}]}, ends: always}
run-env-mapping: {cmd.run: {name: echo $A > ~/f, env: {A: 1}}, ends: always}
run-path: {have: {bin/mine: {text: "#!/bin/sh\necho mine", mode: 755}}, cmd.run: {name: mine > ~/f, prepend_path: ~/bin}, ends: always}
run-stdin: {cmd.run: {name: cat > ~/f, stdin: "a\nb"}, ends: always}
run-umask: {cmd.run: {name: touch ~/f, umask: "077"}, ends: always}
run-shell: {cmd.run: {name: echo $0 > ~/f, shell: /bin/sh}, ends: always}
run-as: {have: &open {d: {folder: 1, mode: 777}}, cmd.run: {name: id > f, cwd: ~/d, runas: daemon}, ends: always}
run-quiet: {cmd.run: {name: echo a, output_loglevel: quiet, hide_output: true, use_vt: false}, ends: always}
run-fails: {cmd.run: {name: exit 3}, ends: exited with 3}
run-allowed-code: {cmd.run: {name: exit 3, success_retcodes: [3]}, ends: always}
run-allowed-output: {cmd.run: {name: echo fine; exit 3, success_stdout: [fine]}, ends: always}
run-timeout: {cmd.run: {name: sleep 30, timeout: 0.1}, ends: timed out}
run-no-folder: {cmd.run: {name: "true", cwd: ~/none}, ends: does not exist}
run-no-user: {cmd.run: {name: "true", runas: stranger}, ends: no user}
run-stateful: {cmd.run: {name: "test -e ~/f || { touch ~/f; echo changed=yes; }", stateful: true}, ends: once}
run-stateful-json: {cmd.run: {name: "echo '{\"changed\": true}'", stateful: true}, ends: always}
run-stateful-garbled: {cmd.run: {name: echo what, stateful: true}, ends: must print}
wait-alone: {cmd.wait: {name: touch ~/f}, ends: unchanged}
wait:
  file.managed: {contents: a}
  cmd.wait: {name: echo ran >> ~/g, watch: [{file: ~/f}]}
  ends: once
  want: {g: "ran\n"}
run-watching:
  file.managed: {contents: a}
  cmd.run: {name: echo ran >> ~/g, watch: [{file: ~/f}]}
  ends: always
  want: {g: "ran\n"}
script: {cmd.script: {name: "salt://s.sh", cwd: ~/, args: "'a b' c", env: [{V: v}]}, ends: always, want: {out: "2 a b v root\n"}}
script-words:
  cmd.script: {name: "salt://s.sh a", cwd: ~/}
  ends: always
  want: {out: "1 a  root\n"}
  unlike: Salt takes the whole name for the source
script-source: {cmd.script: {name: anything, source: "salt://s.sh", cwd: ~/, creates: ~/out}, ends: once}
script-as: {have: *open, cmd.script: {name: "salt://s.sh", cwd: ~/d, runas: daemon}, ends: always}
script-template: {cmd.script: {name: "salt://t.sh", cwd: ~/, template: jinja, context: {v: 1}}, ends: always}
script-fails: {cmd.script: {name: "salt://bad.sh"}, ends: exited with 3}
wait-script:
  file.managed: {contents: a}
  cmd.wait_script: {name: "salt://s.sh", cwd: ~/, watch: [{file: ~/f}]}
  ends: once

module: {module.run: {file.touch: [{name: ~/f}]}, ends: always, want: {f: ""}}
module-positional: {module.run: {file.write: [~/f, a, b]}, ends: always}
module-two: {module.run: {file.mkdir: [~/d], file.touch: [~/f], creates: ~/f}, ends: once}
module-flat: {module.run: {name: file.touch, m_name: ~/f}, ends: always, want: {f: ""}}
module-flat-arguments: {module.run: {name: file.mkdir, dir_path: ~/d, mode: "0700"}, ends: always}
module-flat-rest: {module.run: {name: file.write, path: ~/f, args: [a, b]}, ends: always}
module-flat-kwargs: {module.run: {name: test.arg, kwargs: {v: 1}}, ends: always}
module-false: {module.run: {file.file_exists: [~/f]}, ends: reported a failure}
module-retcode: {module.run: {cmd.run_all: ["false"]}, ends: reported a failure}
module-unknown: {module.run: {file.tuoch: [~/f]}, ends: file.tuoch}
module-wait-alone: {module.wait: {file.touch: [~/f]}, ends: unchanged}
module-wait:
  file.managed: {contents: a}
  module.wait: {file.touch: [~/g], watch: [{file: ~/f}]}
  ends: once
