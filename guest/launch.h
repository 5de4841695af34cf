/* Starts a program in a cgroup and a session of its own, as a user. */
#pragma once

#include "passwd.h"

typedef struct {
    const User *user;
    const char *cwd;
    char *const *argv;
    char *const *environment; /* its PATH is searched */
    bool check_only;          /* stop short of running it; the fields below are then unused */
    int cgroup_fd;
    int streams[3];
    bool terminal; /* the streams are a terminal, which is to control the session */
} Launch;

/* Returns once the program runs, or has failed to. The kernel stores *pid before the child can end, so the
 * thread that reaps always knows it. A child is left to be reaped even on failure. */
bool launch(const Launch *how, pid_t *pid, Error *error);
