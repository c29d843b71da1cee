description: An OpenVPN server's log
programs: [openvpn, "ovpn-*", "openvpn-*"]
journal: [_COMM=openvpn]
users: [openvpn]
units: ["openvpn*"]
discovery:
  processes: [openvpn]
  except_files: ["*status*"]
  syslog_files: [/var/log/syslog, /var/log/messages]
formats:
  # A client that has logged in has its name before its address.
  - pattern: '(?:<time> (?:us=\d+ )?)?(?:(?P<user>[^/]{1,64})/)?(?:(?:udp|tcp)[46](?:-server)?:)?(?P<address>\d+\.[\d.]+(?::\d+)?|\[[\da-f:.]+\]:\d+|[\da-f]*:[\da-f:.]+) <message>'
  - pattern: '<time> (?:us=\d+ )?<message>'
messages:
  # Only a client that has answered the server gets this far. A failed handshake proves nothing,
  # since anyone can send one UDP packet in another's name.
  - pattern: 'TLS Auth Error: Auth Username/Password verification failed for peer'
    event: login/failed
  - pattern: 'VERIFY ERROR: .*'
    event: login/failed
  # `Peer Connection Initiated` is also logged after a wrong password.
  - pattern: 'MULTI: primary virtual IP(?:v6)? for .*|MULTI_sva: pool returned .*'
    event: login/accepted
  - pattern: '.* (?:from|with) \[AF_INET6?\](?P<address>[\da-f:.]+):\d+.*'
drill:
  login/failed: '{mark}/{address}:40000 TLS Auth Error: Auth Username/Password verification failed for peer'
samples:
  - line: 'Jan  1 01:14:19 vpn1 openvpn[20484]: 192.0.2.66:34816 TLS Auth Error: Auth Username/Password verification failed for peer'
    event: login/failed
    address: 192.0.2.66
  - line: '2027-01-01 01:14:19 192.0.2.66:34816 Peer Connection Initiated with [AF_INET]192.0.2.66:34816'
    address: 192.0.2.66
  - line: '2027-01-01 01:14:19 192.0.2.66:34816 TLS Error: TLS handshake failed'
    address: 192.0.2.66
  - line: 'Jan  1 01:14:19 vpn1 ovpn-server[20484]: tester/192.0.2.7:35439 MULTI: primary virtual IP for tester/192.0.2.7:35439: 10.8.0.6'
    event: login/accepted
    user: tester
    address: 192.0.2.7
