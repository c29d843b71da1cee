served:
  plain: "plain {{ text }}\n"
  crlf: "a\r\nb\r\n"
  bare: "no line break"
  binary: "\0\xff\xfe"
  tool: {text: "#!/bin/sh\n", mode: 750}
  t/vars: "{{ a }} {{ b.x }} {{ b.y | default('-') }} {{ pillar.port }} {{ grains.id }}\n"
  t/about: "{{ name }} {{ user }} {{ mode }} {{ source }} {{ saltenv }}\n"
  t/crlf: "a {{ 1 }}\r\nb\r\n"
  t/bare: "{{ 1 }}"
  t/blank: "{% if true %}\nx\n{% endif %}\n\n"
  t/import: "{% from 't/lib.jinja' import v %}{{ v }} {{ salt['pillar.get']('deep:key') }}\n"
  t/lib.jinja: "{% set v = 7 %}"
  t/broken: "{{ nowhere }}\n"
  sums: "00000000000000000000000000000000  other\n401b30e3b8b5d629635a5c613cdb7919  x\n"
pillar:
  port: 80
  deep: {key: value}
  lines: [one, two]
  key: "-----BEGIN-----\nabc\n-----END-----\n"
  empty: ""
  jinja: "{{ 1 + 1 }}"
  data: {b: [1, 2], a: {c: null}}

contents: {file.managed: {contents: hello}, want: {f: "hello\n"}}
contents-lines: {file.managed: {contents: [a, b, 3]}}
contents-block: {file.managed: {contents: "a\n\nb\n"}}
contents-blank-end: {file.managed: {contents: "a\n\n\n"}}
contents-number: {file.managed: {contents: 0}}
contents-true: {file.managed: {contents: true}}
contents-empty: {have: {f: old}, file.managed: {contents: ""}}
contents-empty-item: {file.managed: {contents: [a, "", b]}}
contents-crlf: {file.managed: {contents: "a\r\nb\r\n"}}
contents-form-feed: {file.managed: {contents: "a\fb\n"}}
contents-no-newline: {file.managed: {contents: a, contents_newline: false}}
contents-own-newline: {file.managed: {contents: "a\n", contents_newline: false}}
contents-unicode: {file.managed: {contents: "żółć"}}
contents-encoding: {file.managed: {contents: "café", encoding: latin-1}}
contents-template: {file.managed: {contents: "{{ a }}", template: jinja, context: {a: 1}}}
contents-not-template: {file.managed: {contents: "{{ a }}"}}
contents-mapping:
  file.managed: {contents: {a: 1}}
  want: {f: "{'a': 1}\n"}
  unlike: Salt writes OrderedDict(...)
contents-same: {have: {f: "a\n"}, file.managed: {contents: a}, ends: unchanged}
pillar-text: {file.managed: {contents_pillar: "deep:key"}}
pillar-key: {have: {f: old}, file.managed: {contents_pillar: key, mode: 600}}
pillar-number: {file.managed: {contents_pillar: port}}
pillar-lines: {file.managed: {contents_pillar: lines}}
pillar-several: {file.managed: {contents_pillar: ["deep:key", key]}}
pillar-delimiter: {file.managed: {contents_pillar: deep|key, contents_delimiter: "|"}}
pillar-template: {file.managed: {contents_pillar: jinja, template: jinja}}
pillar-missing: {file.managed: {contents_pillar: nothing}, ends: there is no pillar nothing}
pillar-empty: {file.managed: {contents_pillar: empty, allow_empty: false}, ends: are empty}
grain: {file.managed: {contents_grains: id}, want: {f: "web1\n"}}
two-origins: {file.managed: {contents: a, source: "salt://plain"}, ends: only one of}

no-content: {file.managed: {mode: 640}}
no-content-kept: {have: {f: old}, file.managed: {mode: "0600", user: daemon}}
mode-setuid: {file.managed: {contents: a, mode: 4755, user: daemon, group: bin}}
mode-only: {have: {f: "a\n"}, file.managed: {contents: a, mode: 400}}
mode-keep: {file.managed: {source: "salt://tool", mode: keep}}
owner-kept: {have: {f: {text: old, mode: 640, owner: 2}}, file.managed: {contents: new}}
owner-numbers: {file.managed: {contents: a, user: 1, group: 2}}
owner-alone: {file.managed: {contents: a, user: daemon}}
owner-unknown: {file.managed: {contents: a, user: stranger}, ends: no user stranger}
makedirs: {file.managed: {name: ~/a/b/f, contents: a, makedirs: true}}
makedirs-modes: {file.managed: {name: ~/a/b/f, contents: a, makedirs: true, mode: 640, user: bin}}
makedirs-dir-mode: {file.managed: {name: ~/a/f, contents: a, makedirs: true, dir_mode: 711}}
no-parent: {file.managed: {name: ~/a/f, contents: a}, ends: makedirs is not set}
on-a-folder: {have: {f: {folder: 1}}, file.managed: {contents: a}, ends: not a regular file}
no-create: {file.managed: {contents: a, create: false}, ends: unchanged}
no-replace: {have: {f: old}, file.managed: {contents: a, replace: false, mode: 600}}
no-replace-new: {file.managed: {source: "salt://plain", replace: false}}
through-link: {have: {f: {link: g}, g: old}, file.managed: {contents: a, mode: 600}}
over-link: {have: {f: {link: g}, g: old}, file.managed: {contents: a, follow_symlinks: false}}
checked: {have: {f: old}, file.managed: {contents: good, check_cmd: grep -q good}}
checked-elsewhere:
  file.managed: {contents: good, check_cmd: grep -q good, tmp_dir: /tmp, tmp_ext: .conf}
check-fails:
  have: {f: old}
  file.managed: {contents: bad, check_cmd: grep -q good}
  ends: check_cmd exited with 1
  want: {f: old}
backup: {have: {f: old}, file.managed: {contents: a, backup: minion, show_changes: false}}
older-name-for-show-changes: {have: {f: old}, file.managed: {contents: a, show_diff: false}}

source: {file.managed: {source: "salt://plain"}, want: {f: "plain {{ text }}\n"}}
source-crlf: {have: {f: "a\nb\n"}, file.managed: {source: "salt://crlf"}}
source-bare: {have: {f: "no line break\n"}, file.managed: {source: "salt://bare"}}
source-binary: {have: {f: old}, file.managed: {source: "salt://binary"}}
source-list: {file.managed: {source: ["salt://none", "salt://bare", "salt://plain"]}}
source-missing: {file.managed: {source: ["salt://none", "salt://nor"]}, ends: not found}
source-environment: {file.managed: {source: "salt://plain?saltenv=base"}}
source-local: {have: {x: "x\n"}, file.managed: {source: ~/x}}
source-file-url: {have: {x: "x\n"}, file.managed: {source: "file://~/x"}}
source-hash:
  have: {x: "x\n"}
  file.managed: {source: ~/x, source_hash: md5=401b30e3b8b5d629635a5c613cdb7919}
source-hash-list: {have: {x: "x\n"}, file.managed: {source: ~/x, source_hash: "salt://sums"}}
template:
  file.managed:
    source: salt://t/vars
    template: jinja
    defaults: {a: 1, b: {x: 2, "y": 3}}
    context: {b: {x: 4}}
template-about: {file.managed: {source: "salt://t/about", template: jinja, user: bin, mode: 640}}
template-crlf: {file.managed: {source: "salt://t/crlf", template: jinja}}
template-bare: {file.managed: {source: "salt://t/bare", template: jinja}}
template-blank: {file.managed: {source: "salt://t/blank", template: jinja}}
template-import: {file.managed: {source: "salt://t/import", template: jinja}}
template-null-context: {file.managed: {source: "salt://t/bare", template: jinja, context: null}}
template-broken: {file.managed: {source: "salt://t/broken", template: jinja}, ends: nowhere}

yaml: {file.serialize: {dataset: {b: [1, {c: "yes"}], a: "é", d: null, e: "x\ny"}}}
yaml-list: {file.serialize: {dataset: [1, two], serializer: yaml, mode: 600, user: bin}}
yaml-options: {file.serialize: {dataset: {a: [1]}, serializer_opts: [{explicit_start: true}]}}
yaml-empty: {file.serialize: {dataset: {}}}
json: {file.serialize: {dataset: {b: [1, true], a: "é", c: {}}, serializer: json}}
json-formatter: {file.serialize: {name: ~/a/f, dataset: [1], formatter: JSON, makedirs: true}}
json-options: {file.serialize: {dataset: {a: 1}, serializer: json, serializer_opts: [{indent: 4}]}}
json-pillar: {file.serialize: {dataset_pillar: data, serializer: json}}
json-merge:
  have: {f: '{"a": {"x": 1}, "l": [1]}'}
  file.serialize: {dataset: {a: {z: 2}, l: [2]}, serializer: json, merge_if_exists: true}
yaml-merged-already:
  have: {f: "# mine\na: 1\nb: 2\n"}
  file.serialize: {dataset: {a: 1}, merge_if_exists: true}
  ends: unchanged
serialize-no-create: {file.serialize: {dataset: [1], create: false}, ends: unchanged}
