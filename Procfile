web: tactful serve
clock: tactful schedule
