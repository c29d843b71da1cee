description: HAProxy's HTTP, HTTPS, TCP and connection logs
web: true
programs: [haproxy]
users: [haproxy]
discovery:
  processes: [haproxy]
  files: [/var/log/haproxy.log]
  syslog_files: [/var/log/syslog, /var/log/messages]
  settings: [/etc/haproxy/haproxy.cfg, "/etc/haproxy/conf.d/*", /usr/local/etc/haproxy/haproxy.cfg]
  needs:
    pattern: '(?m)^\s*(option\s+(httplog|httpslog|tcplog)|log-format)\b'
    otherwise: it logs no requests; add `option httplog` to its settings
formats:
  - pattern: '<address>:(?P<port>\d+) \[(?P<time>[^\]]+)\] [^ ]+ [^ ]+ [-+\d/]+ (?P<status>-?\d+) \+?\d+ [^ ]+ [^ ]+ [^ ]{4} [\d/+]+ [\d/]+ (?:\{[^}]*\} ){0,2}"(?P<request>[^"]*)(?:".*)?'
  # `option httplog clf`.
  - pattern: '<address> - - \[(?P<time>[^\]]+)\] "(?P<request>[^"]*)" (?P<status>-?\d+) .*'
  # `option tcplog`, and errors such as a failed TLS handshake.
  - pattern: '<address>:(?P<port>\d+) \[(?P<time>[^\]]+)\] <message>'
  - pattern: '(?P<message>Connect from <address>:(?P<port>\d+) to .*)'
  - pattern: '(?P<message>(?:\[[A-Z]+\] |Proxy |Server |Backup Server |backend |Health check |Stopping |Pausing |Enabling ).*)'
drill:
  request: '{address}:40000 [%d/%b/%Y:%H:%M:%S.000] drill drill/<NOSRV> 0/-1/-1/-1/0 {status} 0 - - LR-- 1/1/0/0/0 0/0 "{method} {target} HTTP/1.1"'
samples:
  - line: 'Jan  1 01:12:44 web1 haproxy[16825]: 192.0.2.7:33257 [01/Jan/2027:01:12:44.151] web web/<NOSRV> 0/-1/-1/-1/0 404 56 - - LR-- 1/1/0/0/0 0/0 "GET / HTTP/1.1"'
    address: 192.0.2.7
    method: GET
    path: /
    status: 404
  - line: '192.0.2.66:59859 [01/Jan/2027:01:12:44.152] web web/<NOSRV> 0/-1/-1/-1/0 404 56 - - LR-- 1/1/0/0/0 0/0 "GET /a#22b\c/../../../etc/passwd?x=%27y HTTP/1.1"'
    event: request/traversal
  - line: '2001:db8::66:34589 [01/Jan/2027:01:12:44.150] web~ app/app1 0/0/1/2/3 404 56 - - ---- 1/1/0/0/0 0/0 {example.org} "GET https://example.org/.env HTTP/2.0" 0/0000000000000000/0/0/0 example.org/TLSv1.3/TLS_AES_256_GCM_SHA384'
    event: request/secret
    address: 2001:db8::66
    path: /.env
  - line: '192.0.2.66:55369 [01/Jan/2027:01:12:44.153] web web/<NOSRV> -1/-1/-1/-1/0 400 0 - - PR-- 2/2/0/0/0 0/0 "<BADREQ>"'
    status: 400
    path: null
  - line: '[NOTICE]   (16732) : New worker (16825) forked'
    address: null
