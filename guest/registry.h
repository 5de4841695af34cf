/* The processes that the agent knows, and the bounds on what it keeps of them. Needs processes_lock. */
#pragma once

#include "process.h"

void registry_init(const Budget *budget);

/* A new process in PROCESS_LAUNCHING, with copies of the strings, or NULL. */
Process *registry_add(const GuestSpawn *spawn, const char *user, const char *cwd, Error *error);
/* Frees one whose launch failed. */
void registry_remove(Process *process);
/* Moves it to PROCESS_ENDED, from where it is forgotten in time. */
void registry_retire(Process *process);

Process *registry_find(const GuestId *id);
/* A live one before one that has ended. */
Process *registry_search(const GuestFind *find);
/* The oldest that has not ended; TAILQ_NEXT(process, by_age) gives the others. */
Process *registry_first_live(void);

/* Adds to a journal, and makes room. False if memory ran out. */
bool registry_keep_output(Process *process, uint8_t stream, const void *data, uint32_t size);
/* Drops the output that is no longer needed. */
void registry_trim_output(Process *process);
/* True while slow readers hold more output than the budget has room for. */
bool registry_output_is_tight(void);
