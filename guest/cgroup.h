/* A cgroup for each command, so that its whole tree can be killed, gets a fair share of the CPU, and can be
 * told to have run out of memory. Their parent's limits keep a reserve for the agent. Safe from any thread.
 */
#pragma once

#include "budget.h"
#include "util.h"

typedef struct Cgroup {
    struct Cgroup *next_idle;
    char name[24];
    int dir_fd;
    int events_fd; /* gives EPOLLPRI when cgroup_is_empty() may have changed */
    bool spoiled;  /* not to be used again */
} Cgroup;

bool cgroups_init(const Budget *budget, Error *error);

/* An empty cgroup, or NULL. */
Cgroup *cgroup_acquire(Error *error);
/* Takes back an empty one. Making a cgroup is slow, so a few are kept. */
void cgroup_release(Cgroup *cgroup);

bool cgroup_is_empty(const Cgroup *cgroup);
bool cgroup_had_oom_kill(const Cgroup *cgroup);
/* Sends SIGKILL to all in it. Does not wait. */
void cgroup_kill(Cgroup *cgroup);
