# The shipped baseline. Adjust a control under `hardening` in pillar; see docs/manage-hosts/compliance.md.
include:
  - hardening.sshd
  - hardening.sysctl
  - hardening.sudoers
  - hardening.files
  - hardening.accounts
  - hardening.auditd
