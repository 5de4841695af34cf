/* The three threads of a job. The caller's takes events and writes output (job.c), a second sends input
 * (job_input.c), and a third passes signals on (job_signals.c). The last has a connection of its own, so a
 * signal gets through however full the streams are. */
#pragma once

#include "cli/attachment.h"
#include "cli/job.h"

typedef struct {
    const char *sandbox_id;
    Attachment *attachment;
    Remote *control; /* the signal thread's, until that has ended */
    bool passes_stdin;
    int signal_fd, resize_fd; /* the second is -1 without a terminal */

    Latch *started;
    char *process_target; /* its path in the API; set before `started` fires */

    Latch *stop; /* ends `ctx`; its cause, if it has one, is why the job failed */
    Ctx ctx;
    int cut_status; /* if the signal thread ended the job early, the status to exit with */
} Job;

/* Thread functions, whose data is the Job. They return when its Ctx ends. */
void job_send_input(void *data);
void job_pass_signals(void *data);

/* Ends the command's whole tree. It must have started. */
bool job_kill(Job *job, const Ctx *ctx, GError **error);
