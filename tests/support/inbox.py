"""The owners and the partition that the inbox tests share."""

ANA = "slack:T1:ana"
BEN = "slack:T1:ben"
PARTITION = "slack:C1"
