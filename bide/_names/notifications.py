from engagement.flows import emit as emit, notify as notify
