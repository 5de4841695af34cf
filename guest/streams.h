/* The two ends of a command's standard streams. The agent's ends do not block. */
#pragma once

#include "passwd.h"
#include "wire/guest.h"

/* Each is -1 where there is none. */
typedef struct {
    bool terminal;
    int input;     /* the agent writes here */
    int output[2]; /* and reads stdout, or the terminal, and stderr here */
    int child[3];
    bool line_open; /* the input so far ends inside a line */
} Streams;

/* The user owns them, so that a command can open /dev/stdout. Close them even on failure. */
bool streams_open(Streams *streams, const GuestSpawn *spawn, const User *user, Error *error);
void streams_close_child_ends(Streams *streams);
void streams_close(Streams *streams);
