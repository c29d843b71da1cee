-- With `checked`, the totals of a fleet, which count stale results apart, need only the index.
DROP INDEX compliance_by_control;
CREATE INDEX compliance_by_control ON compliance_results (control, status, minion, checked);
