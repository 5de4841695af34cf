/* Starting programs from an argv, with chosen descriptors and, if wanted, in new namespaces. */
#pragma once

#include "base/ctx.h"

#include <sched.h>
#include <sys/types.h>

#define SPAWN_FDS_MAX 32
#define SPAWN_ALL_NAMESPACES                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP |            \
     CLONE_NEWNET)

/* Runs in the child just before exec, on the parent's memory while the parent's thread waits. It may only
 * make system calls. Returns NULL, or the name of the step that failed with errno set. */
typedef const char *SpawnHook(void *data);

/* The cgroups that a child is to start in: a directory of v2, or the `tasks` file in each hierarchy of v1. */
typedef struct {
    bool is_v2;
    int fds[3];
    size_t count;
} CgroupEntry;

void cgroup_entry_clear(CgroupEntry *entry);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CgroupEntry, cgroup_entry_clear)

typedef struct {
    const char *program; /* a path; NULL looks argv[0] up in PATH and the sbin directories */
    const char *const *argv;
    const char *const *envp; /* NULL passes ours on */
    /* fds[i] becomes descriptor i, and nothing else is inherited. Where it is -1, or beyond `fd_count`,
     * descriptors 0 to 2 are /dev/null and the others are closed. */
    const int *fds;
    size_t fd_count;
    /* CLONE_NEW* flags. In a new user namespace the child is user 0, which is our user outside. */
    int namespaces;
    /* Leaves that namespace's maps for the caller to write. The child still has its capabilities there. */
    bool unmapped;
    bool outlives_us;           /* otherwise it is killed when the calling *thread* ends */
    const CgroupEntry *cgroups; /* or NULL */
    SpawnHook *hook;
    void *hook_data;
} SpawnSpec;

typedef struct {
    pid_t pid;
    int pidfd; /* readable once the child has ended */
} Child;

#define CHILD_INIT ((Child){ .pidfd = -1 })

/* The child leads a session of its own, with default signal handling. Fails with NOT_FOUND for a missing
 * program, and PRECONDITION if the host refuses the namespaces. */
bool child_spawn(Child *child, const SpawnSpec *spec, GError **error);
/* Waits and reaps. `status` is the exit code, or minus the signal that ended it. */
bool child_wait(Child *child, const Ctx *ctx, int *status, GError **error);
void child_signal(const Child *child, int signal_number);
/* Kills the child and its process group, unless it has been reaped, and reaps it. */
void child_clear(Child *child);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Child, child_clear)

/* "exited with status 1", "was killed by SIGKILL". */
char *child_status_text(int status);

/* The path of a program in PATH or the sbin directories, which users often lack in theirs, or NULL. */
char *program_find(const char *name);
/* Runs a program to its end and returns what it wrote to standard output, up to 16 MiB. If it does not
 * exit with 0, the error holds the end of its standard error. */
char *program_output(const Ctx *ctx, const char *const *argv, GError **error);
