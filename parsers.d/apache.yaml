description: Apache httpd's access and error logs
web: true
dialect: apache
programs: [apache2, httpd, apache]
users: [www-data, apache, http, wwwrun]
discovery:
  processes: [apache2, httpd, httpd-prefork, /usr/sbin/apach, rotatelogs, cronolog]
  except_files: ["*modsec*", "*audit*", "*ssl_request*", "*jk*.log"]
  files: [/var/log/apache2/access.log, /var/log/apache2/error.log, /var/log/httpd/access_log, /var/log/httpd/error_log]
  settings: [/etc/apache2/apache2.conf, /etc/httpd/conf/httpd.conf, /etc/apache2/httpd.conf, /usr/local/apache2/conf/httpd.conf]
  settings_have_formats: true
formats:
  # `common` and `combined`, and both with the virtual host first.
  - {format: '%h %l %u %t "%r" %>s %b', optional: ' "%{Referer}i" "%{User-Agent}i"'}
  - {format: '%v %h %l %u %t "%r" %>s %b', optional: ' "%{Referer}i" "%{User-Agent}i"'}
  - {format: '%{X-Forwarded-For}i %l %u %t "%r" %>s %b', optional: ' "%{Referer}i" "%{User-Agent}i"'}
  # The error log of 2.4, and of 2.2.
  - pattern: '\[<time>\] \[[\w-]*:(?P<level>\w+)\] \[pid \d+(?::tid \d+)?\] (?:[\w.]+\(\d+\): )?(?:\(-?\d+\)[^:\[]*: )?(?:\[(?:client|remote) <address>:(?P<port>\d+)\] )?<message>'
  - pattern: '\[<time>\] \[(?P<level>\w+)\] (?:\[client <address>\] )?<message>'
  - pattern: '(?P<message>AH\d{5}: .*)'
messages:
  - pattern: '(?:AH0(?:1617|1618|1790|1792): )?(?:Digest: )?user (?P<user>[^:]*?)(?:: authentication failure for .*| not found: .*|: password mismatch: .*| in realm .* not found: .*)'
    event: request/login
    fallback: true
samples:
  - line: '192.0.2.7 - - [01/Jan/2027:01:12:44 +0000] "GET / HTTP/1.1" 200 10956 "-" "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"'
    address: 192.0.2.7
    status: 200
  - line: '192.0.2.66 - - [01/Jan/2027:01:12:44 +0000] "GET /a\"b\\c/../../../etc/passwd?x=%27y HTTP/1.1" 400 524 "http://x/\"y" "a \"b\" \\"'
    event: request/traversal
    user_agent: 'a \"b\" \\'
  - line: '192.0.2.66 - - [01/Jan/2027:01:12:44 +0000] "GET /icons/.%2e/.%2e/etc/passwd HTTP/1.1" 400 524 "-" "Mozilla/5.0"'
    event: request/traversal
  - line: 'www.example.org:443 192.0.2.66 - - [01/Jan/2027:01:12:44 +0000] "GET /.htpasswd HTTP/1.1" 403 476 "-" "Mozilla/5.0"'
    event: request/secret
    address: 192.0.2.66
  - line: '[Fri Jan 01 01:12:44.032365 2027] [mpm_event:notice] [pid 16762:tid 16762] AH00489: Apache/2.4.72 (Debian) configured -- resuming normal operations'
    address: null
  - line: '[Fri Jan 01 01:12:44.045288 2027] [authz_core:error] [pid 16783:tid 16799] [client 192.0.2.66:44147] AH01630: client denied by server configuration: /var/www/html/.htpasswd'
    address: 192.0.2.66
  - line: '[Fri Jan 01 01:12:44.045288 2027] [auth_basic:error] [pid 16783:tid 16799] [client 2001:db8::66:44147] AH01617: user amy: authentication failure for "/private": Password Mismatch'
    event: request/login
    address: 2001:db8::66
    user: amy
