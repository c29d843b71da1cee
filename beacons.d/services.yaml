beacons:
  # Finds the web, mail, database, FTP and VPN servers that run here, and follows their logs.
  # To leave one out, add a line such as `nginx: {enabled: false}`.
  discovery: {}
