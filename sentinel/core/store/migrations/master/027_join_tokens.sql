-- How many more minions may enrol with the invitation.
ALTER TABLE invitations ADD COLUMN uses INTEGER NOT NULL DEFAULT 1;
