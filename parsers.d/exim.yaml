description: Exim's main log. Its reject log repeats those lines, and is not read.
programs: [exim, exim4]
users: [Debian-exim, exim, mail]
discovery:
  processes: [exim, exim4]
  open_files: ["*main*"]
  files: [/var/log/exim4/mainlog, /var/log/exim/main.log, /var/log/exim/mainlog, /var/log/exim_mainlog]
  syslog_files: [/var/log/mail.log, /var/log/maillog]
formats:
  - pattern: '(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?(?: [+-]\d{4})?) (?:\[\d+\] )?<message>'
  # In a container, it writes to its output with a process id in front.
  - pattern: ' *\d+ (?P<message>[\w-]+ authenticator failed .*|H=.*)'
    unconfirmed: a line that starts like this could also be part of a message's header
  - pattern: '(?P<message>[ \t].*)'
messages:
  # The client is written `name (helo) [address]`. It chooses its HELO, which cannot hold a space.
  - pattern: '[\w-]+ authenticator failed for (?:H=)?(?:[\w.-]+ )?(?:\([^ ]*\) )?\[<address>\](?::\d+)?(?: I=[^ ]+?)?(?: [A-Z][a-z]?=[^ ]+?)*: 535 (?:[^(]*\(set_id=(?P<user>.*)\)|.*)'
    event: login/failed
  - pattern: '(?:[\w-]{16,23} )?H=(?:[\w.-]+ )?(?:\([^ ]*\) )?\[<address>\](?::\d+)? (?:.* )?rejected RCPT <?(?P<recipient>.*?)>?: (?i:relay not permitted|relaying denied|relay access denied).*'
    event: relay/denied
  - pattern: '[\w-]{16,23} <= [^ "]+ H=(?:[\w.-]+ )?(?:\([^ ]*\) )?\[<address>\](?::\d+)?(?: I=[^ ]+)? P=\w+a(?: [A-Z]+=[^ "]+| [A-Z]\b)*? A=[\w-]+:(?P<user>[^ ]*).*'
    event: login/accepted
  - pattern: '(?:[^\[(]*?(?:H=|from |for |by ))(?:[\w.-]+ )?(?:\([^ ]*\) )?\[<address>\].*'
drill:
  login/failed: '%Y-%m-%d %H:%M:%S plain authenticator failed for (drill) [{address}]: 535 Incorrect authentication data (set_id={mark})'
  relay/denied: '%Y-%m-%d %H:%M:%S H=(drill) [{address}] F=<> rejected RCPT <{mark}@example.com>: relay not permitted'
samples:
  - line: '2027-01-01 01:14:18 H=(client.example.net) [192.0.2.66] F=<someone@example.net> rejected RCPT <victim@example.com>: relay not permitted'
    event: relay/denied
    address: 192.0.2.66
  - line: '2027-01-01 01:14:19 plain_server authenticator failed for (client.example.net) [192.0.2.66]: 535 Incorrect authentication data (set_id=tester)'
    event: login/failed
    user: tester
  - line: '2027-01-01 01:14:19 plain_server authenticator failed for ([198.51.100.1]) [192.0.2.66]: 535 Incorrect authentication data (set_id=a [198.51.100.2]: 535 b)'
    event: login/failed
    address: 192.0.2.66
  - line: '2027-01-01 01:14:20 1vb7Kq-0005Ab-2x <= tester@example.org H=(client.example.net) [192.0.2.7] P=esmtpa A=plain_server:tester S=301'
    event: login/accepted
    user: tester
  - line: '2027-01-01 01:14:18 exim 4.96 daemon started: pid=19794, no queue runs, listening for SMTP on port 25 (IPv6 and IPv4)'
    address: null
  - line: '  441 login authenticator failed for (User) [192.0.2.66]: 535 Incorrect authentication data (set_id=tester)'
    event: login/failed
    unconfirmed: true
