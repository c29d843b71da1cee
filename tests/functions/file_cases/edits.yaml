served:
  text: "from {{ v }}\n"
  more: "more\n"

replace: {have: &abc {f: "a=1\nb=2\na=3\n"}, file.replace: {pattern: "^a=.*", repl: a=0}, want: {f: "a=0\nb=2\na=0\n"}}
replace-count: {have: *abc, file.replace: {pattern: "^a=.*", repl: a=0, count: 1, backup: false}}
replace-groups: {have: *abc, file.replace: {pattern: '^(b)=(\d)', repl: '\g<2>:\1', backup: .old}}
replace-flags: {have: *abc, file.replace: {pattern: "^B=.*3", repl: x, flags: [IGNORECASE, DOTALL, MULTILINE]}}
replace-flag-number: {have: *abc, file.replace: {pattern: "^A", repl: x, flags: 2}}
replace-flag-word: {have: *abc, file.replace: {pattern: "B", repl: x, flags: IGNORECASE, bufsize: file}}
replace-number: {have: *abc, file.replace: {pattern: "2", repl: 5}}
replace-with-nothing: {have: *abc, file.replace: {pattern: '^b.*\n', repl: ""}}
replace-literal: {have: *abc, file.replace: {pattern: "2", repl: 'C:\1', backslash_literal: true}}
replace-no-match: {have: *abc, file.replace: {pattern: z, repl: x}, ends: unchanged}
replace-same: {have: *abc, file.replace: {pattern: "^b=.*", repl: b=2}, ends: unchanged}
replace-append: {have: *abc, file.replace: {pattern: "^c=.*", repl: c=1, append_if_not_found: true}}
replace-append-bare: {have: &bare {f: "a\nb"}, file.replace: {pattern: "^c", repl: c, append_if_not_found: true}}
replace-append-empty: {have: &empty {f: ""}, file.replace: {pattern: "^c", repl: c, append_if_not_found: true}}
replace-append-crlf: {have: &crlf {f: "a\r\nb\r\n"}, file.replace: {pattern: "^c", repl: c, append_if_not_found: true}}
replace-append-other: {have: *abc, file.replace: {pattern: "^#c", repl: c, append_if_not_found: true, not_found_content: d}}
replace-append-escapes:
  have: *abc
  file.replace: {pattern: "^c.*", repl: 'c\t1', append_if_not_found: true}
  want: {f: "a=1\nb=2\na=3\nc\t1\n"}
  unlike: Salt takes two runs
replace-prepend: {have: *abc, file.replace: {pattern: "^c=.*", repl: c=1, prepend_if_not_found: true}}
replace-crlf: {have: *crlf, file.replace: {pattern: "^a", repl: x}}
replace-bare: {have: *bare, file.replace: {pattern: "b$", repl: x}}
replace-owner:
  have: {f: {text: "a\n", mode: 640, owner: 2}}
  file.replace: {pattern: a, repl: b}
  want: {f: "b\n", f.bak: "a\n"}
  unlike: Salt gives the backup to root
replace-link:
  have: {f: {link: g}, g: "a\n"}
  file.replace: {pattern: a, repl: b}
  want: {f: "-> g", g: "b\n", g.bak: "a\n"}
  unlike: Salt adds a link to the backup
replace-missing: {file.replace: {pattern: a, repl: b}, ends: does not exist}
replace-missing-ignored: {file.replace: {pattern: a, repl: b, ignore_if_missing: true}, ends: unchanged}
replace-bad-pattern: {have: *abc, file.replace: {pattern: "(", repl: b}, ends: not a regular expression}
replace-binary: {have: {f: "a\0"}, file.replace: {pattern: a, repl: b}, ends: binary}

append: {have: *abc, file.append: {text: c}, want: {f: "a=1\nb=2\na=3\nc\n"}}
append-some: {have: *abc, file.append: {text: [b=2, c, 4]}}
append-block: {have: *abc, file.append: {text: "c\n\nd\n"}}
append-bare: {have: *bare, file.append: {text: c}}
append-crlf: {have: *crlf, file.append: {text: [a, c]}}
append-part-of-line: {have: {f: "#c d\n"}, file.append: {text: c d}}
append-spacing: {have: {f: "  c   d\n"}, file.append: {text: c d}, ends: unchanged}
append-exact: {have: {f: "c   d\n"}, file.append: {text: c d, ignore_whitespace: false}}
append-exact-crlf: {have: *abc, file.append: {text: "c\r\nd", ignore_whitespace: false}}
append-with-comment: {have: {f: "c d # why\n"}, file.append: {text: c d}}
append-blank: {have: *abc, file.append: {text: ["", c]}}
append-new: {file.append: {name: ~/a/f, text: c, makedirs: true}}
append-source: {have: *abc, file.append: {source: "salt://text", context: {v: 1}}}
append-sources: {have: *abc, file.append: {sources: ["salt://text", "salt://more"], defaults: {v: 1}}}
prepend: {have: *abc, file.prepend: {text: [c, b=2, d]}}
prepend-header: {have: *abc, file.prepend: {text: b=2, header: true}}
prepend-new: {file.prepend: {text: c}}

line-replace: {have: &lines {f: "one\n  two\nthree\n"}, file.line: {mode: replace, match: tw, content: "2"}}
line-replace-flat: {have: *lines, file.line: {mode: replace, match: "^ +t", content: "2", indent: false}}
line-replace-all:
  have: *abc
  file.line: {mode: replace, match: "^a", content: x}
  want: {f: "x\nb=2\nx\n"}
  unlike: Salt takes a run for each line
line-replace-own-match: {have: *abc, file.line: {mode: replace, match: "^a", content: a=0}}
line-replace-none: {have: *lines, file.line: {mode: replace, match: z, content: x}, ends: unchanged}
line-replace-crlf: {have: *crlf, file.line: {mode: replace, match: a, content: x}}
line-replace-bare: {have: *bare, file.line: {mode: replace, match: b, content: x}}
line-delete:
  have: *abc
  file.line: {mode: delete, match: "^a"}
  want: {f: "b=2\n"}
  unlike: Salt takes a run for each line
line-delete-content: {have: *lines, file.line: {mode: delete, content: two}}
line-delete-last: {have: *bare, file.line: {mode: delete, match: b}}
line-start: {have: *lines, file.line: {mode: insert, location: start, content: x}}
line-end:
  have: *lines
  file.line: {mode: insert, location: end, content: x}
  want: {f: "one\n  two\nthree\nx\n"}
  unlike: Salt adds a blank line, and drops the final line break
line-end-bare: {have: *bare, file.line: {mode: insert, location: end, content: x}}
line-end-crlf:
  have: *crlf
  file.line: {mode: insert, location: end, content: x}
  want: {f: "a\r\nb\r\nx\r\n"}
  unlike: Salt adds a blank line, and drops the final line break
line-after: {have: *lines, file.line: {mode: insert, after: two, content: x}}
line-after-last: {have: *bare, file.line: {mode: insert, after: b, content: x}}
line-before: {have: *lines, file.line: {mode: insert, before: two, content: x}}
line-before-first: {have: *lines, file.line: {mode: insert, before: one, content: x}}
line-between: {have: *lines, file.line: {mode: insert, after: one, before: three, content: x}}
line-ensure-after: {have: *lines, file.line: {mode: ensure, after: two, content: x}}
line-ensure-before: {have: *lines, file.line: {mode: ensure, before: three, content: x}}
line-ensure-between: {have: *lines, file.line: {mode: ensure, after: one, before: three, content: x}}
line-ensure-gap: {have: *lines, file.line: {mode: ensure, after: one, before: two, content: x}}
line-ensure-there: {have: *lines, file.line: {mode: ensure, after: two, content: three}, ends: unchanged}
line-ambiguous: {have: *abc, file.line: {mode: insert, after: "^a", content: x}, ends: must match one}
line-no-anchor: {have: *abc, file.line: {mode: insert, after: z, content: x}, ends: no line matches}
line-one-anchor-of-two:
  have: *lines
  file.line: {mode: ensure, after: one, before: z, content: x}
line-no-place: {have: *abc, file.line: {mode: insert, content: x}, ends: needs before or after}
line-create: {file.line: {mode: insert, location: start, content: x, create: true, file_mode: 600, user: bin}}
line-missing: {file.line: {mode: delete, match: x}, ends: does not exist}

block: {have: &block {f: "a\n# <\nold\n# >\nb\n"}, file.blockreplace: &marks {marker_start: "# <", marker_end: "# >", content: new}}
block-lines: {have: *block, file.blockreplace: {<<: *marks, content: "x\n\nz\n", backup: false}}
block-emptied: {have: *block, file.blockreplace: {<<: *marks, content: ""}}
block-newline: {have: *block, file.blockreplace: {<<: *marks, content: "x\n", append_newline: true}}
block-no-newline: {have: *block, file.blockreplace: {<<: *marks, append_newline: false}}
block-indented: {have: {f: "  # < note\n  old\n  # > note\n"}, file.blockreplace: *marks}
block-crlf: {have: {f: "# <\r\nold\r\n# >\r\n"}, file.blockreplace: {<<: *marks, content: "x\nz"}}
block-bare: {have: {f: "# <\nold\n# >"}, file.blockreplace: *marks}
block-append: {have: *abc, file.blockreplace: {content: new, append_if_not_found: true}}
block-append-bare: {have: *bare, file.blockreplace: {<<: *marks, append_if_not_found: true}}
block-append-empty: {have: *empty, file.blockreplace: {<<: *marks, append_if_not_found: true}}
block-prepend: {have: *crlf, file.blockreplace: {<<: *marks, prepend_if_not_found: true}}
block-before: {have: *abc, file.blockreplace: {<<: *marks, insert_before_match: "^b"}}
block-after: {have: *abc, file.blockreplace: {<<: *marks, insert_after_match: "^a"}}
block-source: {have: *block, file.blockreplace: {<<: *marks, content: "", source: "salt://text", context: {v: 1}}}
block-missing: {have: *abc, file.blockreplace: *marks, ends: there is no block}
block-unclosed: {have: {f: "# <\na\n"}, file.blockreplace: *marks, ends: has no}

comment: {have: *abc, file.comment: {regex: "^a"}, want: {f: "#a=1\nb=2\n#a=3\n"}}
comment-char: {have: *abc, file.comment: {regex: "^b=2$", char: ";", backup: false}}
comment-already: {have: {f: "#a\n"}, file.comment: {regex: "^a"}, ends: unchanged}
comment-none: {have: *abc, file.comment: {regex: "^z"}, ends: no line matches}
comment-none-ignored: {have: *abc, file.comment: {regex: "^z", ignore_missing: true}, ends: unchanged}
uncomment: {have: {f: "#a\n#b\n"}, file.uncomment: {regex: "^a"}}
uncomment-spaced: {have: {f: "# en_GB UTF-8\n# en_US UTF-8\n"}, file.uncomment: {regex: en_GB, char: "# "}}
uncomment-indented: {have: {f: "  #a\n"}, file.uncomment: {regex: a}, ends: no line matches}
uncomment-none: {have: *abc, file.uncomment: {regex: "^z"}, ends: no line matches}

key: {have: *abc, file.keyvalue: {key: b, value: 5}}
key-twice: {have: *abc, file.keyvalue: {key: a, value: 5}}
key-all: {have: *abc, file.keyvalue: {key: a, value: 5, count: -1}}
key-append: {have: *abc, file.keyvalue: {key_values: {b: 5, c: x}, append_if_not_found: true}}
key-prepend: {have: *abc, file.keyvalue: {key_values: {c: 5, d: x}, prepend_if_not_found: true}}
key-sshd:
  have: {f: "#permitrootlogin yes\nPort 22\n"}
  file.keyvalue: {key: PermitRootLogin, value: "no", separator: " ", uncomment: "# ", key_ignore_case: true}
key-case: {have: {f: "a=YES\n"}, file.keyvalue: {key: a, value: "yes", value_ignore_case: true}, ends: unchanged}
key-create: {file.keyvalue: {key: a, value: 1, create_if_missing: true, append_if_not_found: true}}

ini: {have: &ini {f: "top = 1\n\n[a]\n# why\nx = 1\ny=2\n\n[b]\nz = 3\n"}, ini.options_present: {sections: {a: {x: 5, w: true}}}}
ini-section: {have: *ini, ini.options_present: {sections: {c: {k: v}, top: 2}}}
ini-same:
  have: *ini
  ini.options_present: {sections: {a: {"y": 2}}}
  ends: unchanged
  unlike: Salt lays the file out anew, and tells of no change
ini-strict: {have: *ini, ini.options_present: {sections: {a: {x: 2}}, strict: true}}
ini-no-spaces: {have: *ini, ini.options_present: {sections: {a: {x: 2}}, no_spaces: true}}
ini-commented: {have: {f: "[a]\n#x = 1\nk = 2\n"}, ini.options_present: {sections: {a: {x: 2}}}}
ini-new: {ini.options_present: {sections: {a: {x: 2}}}}
ini-sshd: {have: {f: "Port 22\nUsePAM yes\n"}, ini.options_present: {separator: " ", sections: {Port: 2222, X11Forwarding: "no"}}}
ini-absent: {have: *ini, ini.options_absent: {sections: {a: [x, q]}}}
ini-absent-already:
  have: *ini
  ini.options_absent: {sections: {a: [q], c: [q]}}
  ends: unchanged
  unlike: Salt lays the file out anew, and tells of no change
ini-sections:
  have: *ini
  ini.sections_present: {sections: [a, c]}
  want: {f: "top = 1\n\n[a]\n# why\nx = 1\ny = 2\n\n[b]\nz = 3\n\n[c]\n"}
  unlike: Salt fails with a TypeError
ini-sections-absent: {have: *ini, ini.sections_absent: {sections: [a, c]}}
