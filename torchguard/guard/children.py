def install(policy):
    pass
