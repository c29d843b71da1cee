description: Dovecot's IMAP, POP3, submission and ManageSieve logins
programs: [dovecot]
users: [dovecot]
discovery:
  processes: [dovecot, log]
  program: "*dovecot*"
  syslog_files: [/var/log/mail.log, /var/log/maillog, /var/log/syslog, /var/log/messages]
formats:
  # Its own log file.
  - pattern: '<time>:? (?P<message>[a-z][\w-]*(?:\([^)]*\))?(?:<[^ ]*>)?: (?:Info|Debug|Warning|Error|Fatal|Panic): .*)'
messages:
  # The client chooses the name, so the address is taken from the last place that fits.
  - pattern: '[\w-]+-login: (?:Info: )?(?:Disconnected|Aborted login|Login aborted)[^<]*?\(auth failed, (?P<count>\d+) attempts?[^<]*: user=<(?P<user>.*)>, (?:method=[\w-]+, )?rip=<address>, ?lip=[^<]*(?:<[^<>]*>)?[^<]*'
    event: login/failed
  - pattern: '[\w-]+-login: (?:Info: )?(?:Login|Logged in): user=<(?P<user>.*)>, (?:method=[\w-]+, )?rip=<address>, ?lip=[^<]*(?:<[^<>]*>)?[^<]*'
    event: login/accepted
  - pattern: '[\w-]+-login: .* rip=<address>,.*'
  - pattern: 'auth(?:-worker)?(?:\(\d+\))?: (?:Info: )?(?:conn [^ ]+ \([^)]*\): auth-worker<\d+>: )?[\w-]+\((?P<user>[^,]*),<address>[,)].*'
drill:
  login/failed: 'imap-login: Disconnected (auth failed, 1 attempts in 2 secs): user=<{mark}>, method=PLAIN, rip={address}, lip=192.0.2.1'
samples:
  - line: 'Jan  1 01:20:03 mail dovecot[2100]: imap-login: Disconnected: Aborted login by logging out (auth failed, 1 attempts in 2 secs): user=<tester>, method=PLAIN, rip=192.0.2.66, lip=198.18.0.1, TLS, session=<5b1PJrRH5NzAAAJC>'
    event: login/failed
    address: 192.0.2.66
    user: tester
  - line: 'Jan 01 01:20:03 pop3-login: Info: Disconnected: Connection closed (auth failed, 3 attempts in 14 secs): user=<a>, rip=198.51.100.1, lip=b>, method=PLAIN, rip=192.0.2.66, lip=198.18.0.1, session=<5b1PJrRH5NzAAAJC>'
    event: login/failed
    events: 3
    address: 192.0.2.66
  - line: 'Jan  1 01:20:05 mail dovecot[2100]: imap-login: Login: user=<tester>, method=PLAIN, rip=192.0.2.7, lip=198.18.0.1, mpid=2240, TLS, session=<AVd0JrRH1JfAAAIH>'
    event: login/accepted
    address: 192.0.2.7
  - line: 'Jan  1 01:20:05 mail dovecot[2100]: imap-login: Disconnected: Connection closed (no auth attempts in 0 secs): user=<>, rip=192.0.2.7, lip=198.18.0.1, session=<AVd0JrRH1JfAAAIH>'
    address: 192.0.2.7
