/* The life of a command, from its launch until it is forgotten.
 *
 * The first thread waits for output, deaths and deadlines in processes_run(); the threads of connections wait
 * for it to wake them. All but the first two functions here need processes_lock. */
#pragma once

#include "budget.h"
#include "cgroup.h"
#include "journal.h"
#include "streams.h"

#include <sys/queue.h>

typedef enum {
    PROCESS_LAUNCHING,
    PROCESS_RUNNING,
    PROCESS_ENDING, /* the leader is reaped; its output, or the rest of a killed tree, is awaited */
    PROCESS_ENDED,  /* descendants may live on */
} ProcessState;

/* A thread that is using a process, which is then not forgotten. */
typedef struct Waiter {
    LIST_ENTRY(Waiter) link;
    int wake_fd; /* an eventfd */
    bool asleep; /* set it before waiting; the next change writes to wake_fd */
} Waiter;

typedef struct Process {
    TAILQ_ENTRY(Process) by_age;
    LIST_ENTRY(Process) by_id;
    size_t record_bytes;
    LIST_HEAD(, Waiter) waiters;

    ProcessState state;
    GuestProcess info;
    pid_t pid;
    bool reaped, killed, timed_out;
    int wait_status;
    int64_t deadline_ms; /* of the present state; 0 is none */
    int64_t ended_ms;

    Cgroup *cgroup; /* NULL once it has ended and its tree is gone */
    Streams streams;
    Journal journal;
    bool keeps_output;  /* for readers to come */
    bool awaits_output; /* see GUEST_SPAWN_AWAIT_OUTPUT */
    char strings[];
} Process;

/* How long a killed tree may take to die. */
#define PROCESS_KILL_WAIT_MS 30000

extern pthread_mutex_t processes_lock;

bool processes_init(const Budget *budget, Error *error);
/* Returns when init is told to shut down. */
void processes_run(void);

void process_set_timeout(Process *process, uint64_t timeout_ms);
/* Moves on from PROCESS_LAUNCHING, once the program runs. */
void process_launched(Process *process);
void process_kill_tree(Process *process);
/* From here on it ends with its leader, as any other does. */
void process_stop_awaiting_output(Process *process);
void process_close_input(Process *process);
/* Call it when a reader has advanced, come or gone. */
void process_readers_changed(Process *process);

void process_join(Process *process, Waiter *waiter, int wake_fd);
void process_leave(Process *process, Waiter *waiter);
