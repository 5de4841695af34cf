/* The keeper: one process for each sandbox, which owns its VMM, its disk and its network. */
#pragma once

/* The hidden command `berth keeper`, as keeper_launch() starts it. */
int keeper_main(int argc, char **argv);
