description: vsftpd's own log, or else what PAM logs for it
programs: [vsftpd]
discovery:
  processes: [vsftpd]
  except_files: ["*xferlog*"]
  files: [/var/log/vsftpd.log]
  syslog_files: [/var/log/auth.log, /var/log/secure]
formats:
  - pattern: '<time> \[pid \d+\] <message>'
  # The transfer log.
  - pattern: '<time> \d+ <address> \d+ (?P<file>/.*)'
messages:
  - pattern: '\[(?P<user>.*)\] FAIL LOGIN: Client "<address>"'
    event: login/failed
  # An anonymous login has more text at its end. Anyone can make one, so it is no event.
  - pattern: '\[(?P<user>.*)\] OK LOGIN: Client "<address>"'
    event: login/accepted
  - pattern: '(?:\[(?P<user>[^\]]*)\] )?[A-Za-z ]+: Client "<address>".*'
  - pattern: 'pam_unix\(vsftpd:auth\): authentication failure; logname=[^ ]* uid=\d+ euid=\d+ tty=[^ ]* ruser=(?P<user>[^ ]*) rhost=<address>(?: +user=[^ ]*| *)'
    event: login/failed
    fallback: true
drill:
  login/failed: '[{mark}] FAIL LOGIN: Client "{address}"'
samples:
  - line: 'Fri Jan  1 01:14:21 2027 [pid 20325] CONNECT: Client "::ffff:192.0.2.66"'
    address: 192.0.2.66
  - line: 'Fri Jan  1 01:14:22 2027 [pid 20324] [tester] FAIL LOGIN: Client "::ffff:192.0.2.66"'
    event: login/failed
    address: 192.0.2.66
    user: tester
  - line: 'Fri Jan  1 01:14:27 2027 [pid 20665] [tester] OK LOGIN: Client "::ffff:192.0.2.7"'
    event: login/accepted
  - line: 'Jan  1 01:14:21 ftp1 vsftpd[20324]: pam_unix(vsftpd:auth): authentication failure; logname= uid=0 euid=0 tty=ftp ruser=tester rhost=::ffff:192.0.2.66  user=tester'
    event: login/failed
    address: 192.0.2.66
