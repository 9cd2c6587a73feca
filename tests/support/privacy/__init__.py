"""The canary workload, its oracle, and the steps that the privacy tests share."""
