description: PostgreSQL's log, as text, CSV or JSON
dialect: postgresql
programs: [postgres, postgresql, postmaster]
users: [postgres]
units: ["postgresql*"]
discovery:
  processes: [postgres, postmaster]
  open_files: ["*log*"]
  syslog_files: [/var/log/syslog, /var/log/messages]
  settings: ["/etc/postgresql/*/main/postgresql.conf", /var/lib/pgsql/data/postgresql.conf]
  settings_have_formats: true
  needs:
    pattern: "(?im)^[ \\t-]*(log_line_prefix\\b[^#\\n]*%-?\\d*[hr]|log_connections\\W+(on|true|yes|1|all|receipt)|log_destination\\b[^#\\n]*(csv|json))"
    otherwise: "its log does not name clients; set log_line_prefix = '%m [%p] %h %q%u@%d '"
formats:
  # The client chooses its user and database, so an address is certain only if it comes before them.
  - format: '%m [%p] %h %q%u@%d '
  - format: '%h %m [%p] %q%u@%d '
  - format: '%t:%r:%u@%d:[%p]:'
  - pattern: '< (?P<time>\d{4}-[^>]+?) ?> ?(?P<message>[A-Z]{3,9}:  .*)'
  - pattern: '(?P<time>\d{4}-[^ ]+ [\d:.]+ [\w+-]+) \[(?P<pid>\d+)\].*?(?:@[^ ]* (?:from )?|client=|host=|remote=)(?P<address>\d+\.[\d.()]+|[\da-f]*:[\da-f:()]+),? .*?(?P<message>\b[A-Z]{3,9}:  .*)'
    unconfirmed: the client's own name comes before its address in this log; set the beacon's log_format
  - pattern: '(?P<time>\d{4}-[^ ]+ [\d:.]+ [\w+-]+)(?:[ :]\[(?P<pid>\d+))?.*?(?P<message>\b[A-Z]{3,9}:  .*)'
  - json: {time: timestamp, address: remote_host, message: message, pid: pid, level: error_severity}
    needs: [time, message, level]
  - pattern: '(?P<time>\d{4}-[^,]+),(?:"(?:[^"]|"")*")?,(?:"(?:[^"]|"")*")?,(?P<pid>\d+),(?:"\[local\]"|"<address>:\d+"|"")?,[^,]*,\d+,(?:"[^"]*")?,[^,]*,[^,]*,\d+,(?P<level>\w+),\w+,"(?P<message>(?:[^"]|"")*)(?:".*)?'
  - pattern: '(?:\[\d+(?:-\d+)?\] )?(?:\t|#011)(?P<continued>.*)'
  # Through syslog, each line has a number.
  - pattern: '\[\d+(?:-\d+)?\] (?:\d{4}-[^ ]+ [\d:.]+ [\w+-]+ \[(?P<pid>\d+)\] (?:<address> )?(?:(?P<prefix_user>[^@]*)@[^ ]* )?)?(?P<message>[A-Z]{3,9}:  .*)'
messages:
  # A name can hold `FATAL:  ` itself, and so make a line that can be read in two ways.
  - pattern: '.+(?:FATAL|LOG):  .*'
  - pattern: '(?:FATAL:  (?:28\w{3}: )?)?(?:password|LDAP|PAM|RADIUS|BSD) authentication failed for user "{1,2}(?P<user>.*?)"{1,2}'
    event: login/failed
  - pattern: '(?:FATAL:  (?:28\w{3}: )?)?(?:no pg_hba\.conf entry|pg_hba\.conf rejects connection) for host "{1,2}<address>"{1,2}, user "{1,2}(?P<user>.*?)"{1,2}, database .*, (?:SSL encryption|SSL on|GSS encryption)'
  - pattern: '(?:FATAL:  (?:28\w{3}: )?)?(?:no pg_hba\.conf entry|pg_hba\.conf rejects connection) for host "{1,2}<address>"{1,2}, user "{1,2}(?P<user>.*?)"{1,2}, database .*'
    event: login/failed
  - pattern: '(?:LOG:  (?:00000: )?)?connection received: host=<address>(?: port=\d+)?'
    remember_by: pid
  - pattern: '(?:LOG:  (?:00000: )?)?connection authorized: user=(?P<user>.*?) database=.*'
    event: login/accepted
broken_line: '(?:[^\d\t{\[].*)?\bFATAL:  .*"|.*FATAL:  .*FATAL:  .*|\t.*FATAL:  .*'
drill:
  login/failed: 'FATAL:  password authentication failed for user "{mark}"'
samples:
  - line: '2027-01-01 01:14:18.866 UTC [19852]  LOG:  database system is ready to accept connections'
    address: null
  - line: '2027-01-01 01:14:21.226 UTC [20225] 192.0.2.66 tester@postgres FATAL:  password authentication failed for user "tester"'
    event: login/failed
    address: 192.0.2.66
    user: tester
  - line: '2027-01-01 01:14:21.226 UTC [20225] tester@postgres 192.0.2.66 FATAL:  password authentication failed for user "tester"'
    event: login/failed
    address: 192.0.2.66
    unconfirmed: true
  # With Debian's own prefix, and the user "198.51.100.1 a".
  - line: '2027-01-01 01:14:21.226 UTC [20225] 198.51.100.1 a@postgres FATAL:  password authentication failed for user "198.51.100.1 a"'
    address: null
  - line:
      - '2027-01-01 01:14:21.220 UTC [20225] [unknown]@[unknown] LOG:  connection received: host=192.0.2.66 port=40112'
      - '2027-01-01 01:14:21.226 UTC [20225] tester@postgres FATAL:  password authentication failed for user "tester"'
    event: login/failed
    address: 192.0.2.66
  - line: '2027-01-01 01:14:21.226 UTC [20225] tester@postgres FATAL:  no pg_hba.conf entry for host "192.0.2.66", user "tester", database "postgres", no encryption'
    event: login/failed
    address: 192.0.2.66
  - line: '{"timestamp":"2027-01-01 01:14:21.226 UTC","user":"tester","dbname":"postgres","pid":20225,"remote_host":"192.0.2.66","remote_port":40112,"error_severity":"FATAL","state_code":"28P01","message":"password authentication failed for user \"tester\""}'
    event: login/failed
    address: 192.0.2.66
  - line: '2027-01-01 01:14:21.226 UTC,"tester","postgres",20225,"192.0.2.66:40112",6955c9ad.4f01,1,"authentication",2027-01-01 01:14:21 UTC,3/2,0,FATAL,28P01,"password authentication failed for user ""tester""",,,,,,,,,"","client backend",,0'
    event: login/failed
    user: tester
  - line: '2027-01-01 01:14:21 UTC:192.0.2.66(40112):tester@postgres:[20225]:FATAL:  password authentication failed for user "tester"'
    event: login/failed
    address: 192.0.2.66
  - line: '< 2027-01-01 01:14:21.226 UTC > FATAL:  no pg_hba.conf entry for host "192.0.2.66", user "tester", database "postgres", SSL off'
    event: login/failed
    address: 192.0.2.66
  - line: '2027-01-01 01:14:21.226 UTC [20225] 192.0.2.7 tester@postgres LOG:  connection authorized: user=tester database=postgres application_name=psql'
    event: login/accepted
    address: 192.0.2.7
