executable('describe-guest', 'describe_guest.c', dependencies: core_dep)
executable('make-taps', 'make_taps.c', dependencies: wire_dep)
