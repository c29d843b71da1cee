served:
  d/a: "a {{ v }}\n"
  d/.hidden: "h\n"
  d/sub/b.conf: {text: "b\n", mode: 750}
  d/sub/deep/c: "c\n"
  d/empty: {folder: 1}
  d2/z: "z\n"

folder: {file.directory: {}, want: {f: folder}}
folder-slash: {file.directory: {name: ~/f/, mode: 2750, user: bin, group: daemon}}
folder-makedirs: {file.directory: {name: ~/a/b/f, makedirs: true, dir_mode: 750, user: bin}}
folder-no-parent: {file.directory: {name: ~/a/f}, ends: makedirs is not set}
folder-there: {have: {f/a: a}, file.directory: {user: root}, ends: unchanged}
folder-mode: {have: {f/a: a}, file.directory: {mode: 700, group: bin}}
folder-recurse:
  have: &tree {f/a: a, f/s/b: b, f/s/t/c: c}
  file.directory: {user: bin, group: bin, dir_mode: 750, file_mode: 640, recurse: [user, group, mode]}
folder-recurse-one-mode: {have: *tree, file.directory: {mode: 750, recurse: [mode]}}
folder-recurse-dir-mode: {have: *tree, file.directory: {dir_mode: 750, recurse: [mode]}}
folder-recurse-user: {have: *tree, file.directory: {user: bin, group: bin, recurse: [user]}}
folder-ignore-files: {have: *tree, file.directory: {mode: 700, recurse: [mode, ignore_files]}}
folder-ignore-dirs: {have: *tree, file.directory: {file_mode: 600, recurse: [mode, ignore_dirs]}}
folder-depth: {have: *tree, file.directory: {user: bin, recurse: [user], max_depth: 1}}
folder-depth-zero: {have: *tree, file.directory: {user: bin, recurse: [user], max_depth: 0}}
folder-children: {have: *tree, file.directory: {user: bin, recurse: [user], children_only: true}}
folder-link-below:
  have: {f/l: {link: ../out}, out/a: a}
  file.directory: {user: bin, recurse: [user], follow_symlinks: false}
folder-is-link: {have: {f: {link: g}, g/a: a}, file.directory: {}, ends: unchanged}
folder-is-file: {have: {f: a}, file.directory: {}, ends: in the way}
folder-force: {have: {f: a}, file.directory: {force: true}}
folder-backupname: {have: {f: a}, file.directory: {backupname: ~/old}}
folder-no-link: {have: {f: {link: g}, g/a: a}, file.directory: {allow_symlink: false, force: true}}
clean: {have: *tree, file.directory: {clean: true}, want: {f/a: null, f/s: null}}
clean-link: {have: {f/l: {link: ../out}, out/a: a}, file.directory: {clean: true}, want: {out/a: a}}
clean-exclude: {have: *tree, file.directory: {clean: true, exclude_pat: "a*"}}
clean-exclude-regex: {have: {f/a: a, f/b: b, f/c: c}, file.directory: {clean: true, exclude_pat: "E@a|b"}}
clean-required:
  have: {f/a: a, f/s/b: b, f/s/kept: "k\n"}
  file.managed: {name: ~/f/s/kept, contents: k}
  file.directory: {clean: true, require: [{file: ~/f/s/kept}]}
  want: {f/s/kept: "k\n", f/s/b: null}

recurse: {file.recurse: {source: "salt://d"}, want: {f/sub/deep/c: "c\n", f/z: null}}
recurse-slashes: {file.recurse: {name: ~/a/f/, source: "salt://d/sub/"}}
recurse-modes: {file.recurse: {source: "salt://d", user: bin, group: bin, dir_mode: 750, file_mode: 640}}
recurse-keep: {file.recurse: {source: "salt://d", file_mode: keep}}
recurse-template: {file.recurse: {source: "salt://d", template: jinja, defaults: {v: 1}, context: {v: 2}}}
recurse-empty: {file.recurse: {source: "salt://d", include_empty: true}}
recurse-include: {file.recurse: {source: "salt://d", include_pat: "*.conf"}}
recurse-exclude: {file.recurse: {source: "salt://d", exclude_pat: "E@deep|hidden"}}
recurse-depth: {file.recurse: {source: "salt://d", maxdepth: 1}}
recurse-list: {file.recurse: {source: ["salt://none", "salt://d2", "salt://d"]}}
recurse-update: {have: {f/a: old, f/mine: m}, file.recurse: {source: "salt://d", keep_source: false}}
recurse-no-replace: {have: {f/a: old}, file.recurse: {source: "salt://d", replace: false}}
recurse-clean: {have: {f/a: old, f/x/y: m, f/sub/x: m}, file.recurse: {source: "salt://d", clean: true}}
recurse-clean-exclude:
  have: {f/x.keep: m, f/y: m}
  file.recurse: {source: "salt://d2", clean: true, exclude_pat: "*.keep"}
recurse-clean-file-for-folder: {have: {f/deep: m}, file.recurse: {source: "salt://d/sub", clean: true}}
recurse-clean-folder-for-file: {have: {f/z/x: m}, file.recurse: {source: "salt://d2", clean: true}}
recurse-missing: {file.recurse: {source: "salt://none"}, ends: no such folder}

absent-file: {have: {f: a}, file.absent: {}, want: {f: null}}
absent-tree: {have: *tree, file.absent: {}}
absent-link: {have: {f: {link: g}, g/a: a}, file.absent: {}, want: {g/a: a}}
absent-dangling: {have: {f: {link: g}}, file.absent: {}}
absent-already: {file.absent: {}, ends: unchanged}
link: {file.symlink: {target: /etc/hosts}, want: {f: "-> /etc/hosts"}}
link-relative: {file.symlink: {name: ~/a/f, target: ../g, makedirs: true, user: bin, group: bin}}
link-user: {file.symlink: {target: g, user: bin}}
link-moved: {have: {f: {link: g}}, file.symlink: {target: h}}
link-owner: {have: {f: {link: g}, g: a}, file.symlink: {target: g, user: bin, group: daemon}}
link-there: {have: {f: {link: g}}, file.symlink: {target: g}, ends: unchanged}
link-on-file: {have: {f: a}, file.symlink: {target: g}, ends: in the way}
link-force: {have: {f: a}, file.symlink: {target: g, force: true}}
link-force-folder:
  have: *tree
  file.symlink: {target: g, force: true}
  want: {f: "-> g"}
  unlike: Salt fails
link-backupname: {have: {f: a}, file.symlink: {target: g, backupname: old}}
exists: {have: {f: a}, file.exists: {}, ends: unchanged}
exists-not: {file.exists: {}, ends: does not exist}
missing: {file.missing: {}, ends: unchanged}
missing-not: {have: {f: a}, file.missing: {}, ends: exists}
touch: {file.touch: {name: ~/a/f, makedirs: true}, ends: always}
touch-times: {have: {f: a}, file.touch: {mtime: 1000}}
copy: {have: {g: {text: a, mode: 640, owner: 2}}, file.copy: {source: ~/g}, want: {f: a}}
copy-preserve:
  have: {g: {text: a, mode: 640, owner: 2}}
  file.copy: {source: ~/g, preserve: true}
  unlike: Salt gives the copy to root
copy-owner: {have: {g: a}, file.copy: {name: ~/a/f, source: ~/g, makedirs: true, user: bin, mode: 600}}
copy-there: {have: {f: old, g: a}, file.copy: {source: ~/g}, ends: unchanged}
copy-force: {have: {f: old, g: a}, file.copy: {source: ~/g, force: true}}
copy-subdir: {have: {f/x: x, g: a}, file.copy: {source: ~/g, subdir: true}}
copy-tree: {have: *tree, file.copy: {name: ~/g, source: ~/f}}
rename: {have: {g: a}, file.rename: {source: ~/g}, want: {f: a, g: null}}
rename-makedirs: {have: *tree, file.rename: {name: ~/a/g, source: ~/f, makedirs: true}}
rename-there: {have: {f: old, g: a}, file.rename: {source: ~/g}, ends: unchanged}
rename-force: {have: {f/x: old, g: a}, file.rename: {source: ~/g, force: true}}
