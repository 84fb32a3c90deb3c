from engagement.flows import notify as notify
