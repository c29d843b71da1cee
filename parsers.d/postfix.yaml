description: Postfix's SMTP server and postscreen
programs: [postfix, "postfix/*", "postfix-*/*"]
journal: [SYSLOG_FACILITY=2]  # journalctl has no globs, so this selects all mail programs.
users: [postfix]
discovery:
  processes: [master, postlogd]
  program: "*/postfix/*"
  syslog_files: [/var/log/mail.log, /var/log/maillog, /var/log/syslog, /var/log/messages]
messages:
  # The client is written `name[address]`. Postfix has checked the name, so it holds no bracket.
  - pattern: 'warning: [^ \[]+\[<address>\](?::\d+)?: SASL [^ ]+ authentication failed: (?:Connection lost to authentication server|Invalid authentication mechanism|Temporary authentication failure).*'
  - pattern: 'warning: [^ \[]+\[<address>\](?::\d+)?: SASL [^ ]+ authentication failed(?:.*?, sasl_username=(?:\(unavailable\)|(?P<user>.*))|.*)'
    event: login/failed
  - pattern: '\w+: client=[^ \[]+\[<address>\](?::\d+)?, sasl_method=[^ ,]+, sasl_username=(?P<user>[^,]*).*'
    event: login/accepted
  - pattern: '\w+: reject: RCPT from [^ \[]+\[<address>\](?::\d+)?: \d{3} [\d.]+ <(?P<recipient>.*?)>: Relay access denied;.*'
    event: relay/denied
  - pattern: '(?:(?:NOQUEUE|[0-9A-Za-z]{6,20}): )?(?:[a-z-]+: )?(?:[A-Za-z_() \d.-]*? (?:from|by|after [^ ]+ from) |client=|)[^ \[]*\[<address>\].*'
  - pattern: '(?:[A-Z]+ )+\[<address>\].*'
  - pattern: 'warning: hostname [^ ]+ does not resolve to address <address>(?:: .*)?'
drill:
  login/failed: 'warning: unknown[{address}]: SASL LOGIN authentication failed: drill, sasl_username={mark}'
  relay/denied: 'NOQUEUE: reject: RCPT from unknown[{address}]: 454 4.7.1 <{mark}@example.com>: Relay access denied; from=<>'
samples:
  - line: 'Jan  1 01:12:46 mail postfix/smtpd[17367]: connect from unknown[192.0.2.66]'
    address: 192.0.2.66
  - line: 'Jan  1 01:12:46 mail postfix/smtpd[17367]: NOQUEUE: reject: RCPT from unknown[192.0.2.66]: 454 4.7.1 <victim@example.com>: Relay access denied; from=<someone@example.net> to=<victim@example.com> proto=ESMTP helo=<client.example.net>'
    event: relay/denied
    address: 192.0.2.66
  - line: 'Jan  1 01:12:46 mail postfix/submission/smtpd[17367]: warning: unknown[192.0.2.66]: SASL PLAIN authentication failed: (reason unavailable), sasl_username=tester'
    event: login/failed
    user: tester
  - line: 'Jan  1 01:12:46 mail postfix/smtpd[17367]: 3CBA7B8: client=unknown[192.0.2.7], sasl_method=PLAIN, sasl_username=tester'
    event: login/accepted
    address: 192.0.2.7
  - line: 'Jan  1 01:12:46 mail postfix/smtpd[17367]: warning: unknown[192.0.2.7]: SASL LOGIN authentication failed: Connection lost to authentication server'
    address: 192.0.2.7
  - line: 'Jan  1 01:12:46 mail postfix/smtpd[17367]: disconnect from unknown[192.0.2.66] ehlo=1 mail=1 rcpt=0/1 quit=1 commands=3/4'
    address: 192.0.2.66
  - line: 'Jan  1 01:12:46 mail postfix/postscreen[17360]: PREGREET 11 after 0.1 from [192.0.2.66]:4022: EHLO [198.51.100.1]\r\n'
    address: 192.0.2.66
