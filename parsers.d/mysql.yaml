description: The error log of MySQL and of MariaDB
programs: [mariadbd, mysqld, mysqld_safe, mariadb, mysql]
users: [mysql]
units: ["mariadb*", "mysql*"]
discovery:
  processes: [mariadbd, mysqld]
  open_files: ["*.err", "*error*", "*/mysqld.log", "*/mariadb.log"]
  syslog_files: [/var/log/syslog, /var/log/messages]
  settings: [/etc/my.cnf, "/etc/my.cnf.d/*", "/etc/mysql/*.cnf", "/etc/mysql/*/*.cnf", /var/lib/mysql/mysqld-auto.cnf]
  needs:
    pattern: '(?im)mariadb|^[^#\n]*log[-_]error[-_]verbosity\W+(Value\W+)?3'
    otherwise: MySQL logs no failed logins; set log_error_verbosity = 3
formats:
  - pattern: '(?P<time>\d{4}-\d\d-\d\d[T ] ?[\d:.]+(?:Z|[+-][\d:]+)?|\d{6} +[\d:]+) (?:\d+ )?\[(?P<level>\w+)\] (?:\[MY-\d+\] \[\w+\] )?<message>'
  - pattern: '(?P<message>Version: .*)'
  # The general query log.
  - pattern: '(?P<time>\d{4}-[\w:.+-]+|\d{6} +[\d:]+)?\t+ *\d+ Connect\t<message>'
  - json: {time: time, level: label, message: msg}
messages:
  # The client chooses the name, so the address is taken from the end.
  - pattern: "Access denied for user '(?P<user>.*)'@'<address>'(?: \\(using password: (?:YES|NO)\\))?"
    event: login/failed
  - pattern: "Aborted connection \\d+ to db: .* host: '<address>' .*"
  - pattern: "IP address '<address>' .*"
# MariaDB logs a name with its line breaks. The real address then follows on a later line.
broken_line: ".*'@'[^']*'(?: \\(using password: \\w+\\))?"
drill:
  login/failed: "%Y-%m-%d %H:%M:%S 1 [Warning] Access denied for user '{mark}'@'{address}' (using password: YES)"
samples:
  - line: "2027-01-01  1:14:18 4 [Warning] Access denied for user 'tester'@'192.0.2.66' (using password: YES)"
    event: login/failed
    address: 192.0.2.66
    user: tester
  - line: "2027-01-01T01:14:23.004612Z 9 [Note] [MY-010926] [Server] Access denied for user 'a'@'198.51.100.1' b'@'192.0.2.66' (using password: YES)"
    event: login/failed
    address: 192.0.2.66
  - line: "Jan  1 01:14:18 db1 mariadbd[19409]: 2027-01-01  1:14:18 7 [Warning] Access denied for user 'nobody'@'192.0.2.66'"
    event: login/failed
  - line:
      - "2027-01-01  1:14:18 8 [Warning] Access denied for user 'a'@'198.51.100.1'"
      - "b'@'192.0.2.66' (using password: YES)"
    event: login/failed
    unconfirmed: true
  - line: "2027-01-01  1:14:18 0 [Note] mariadbd: ready for connections."
    address: null
