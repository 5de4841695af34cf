/* Slow work that many callers wait for, and that goes on if they all leave. */
#pragma once

#include "base/progress.h"
#include "core/core.h"

typedef struct Job Job;

/* Returns its result, or NULL. */
typedef void *JobFunc(Core *core, void *input, const Progress *progress, GError **error);

/* Runs `func` on a worker. The job frees its input and its result. One that cannot start has failed. */
Job *job_start(Core *core, JobFunc *func, void *input, GDestroyNotify free_input, GDestroyNotify free_result);
Job *job_ref(Job *job);
void job_unref(Job *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, job_unref)

/* The result, which lives as long as the job. */
void *job_wait(Job *job, const Ctx *ctx, GError **error);
bool job_has_ended(Job *job);
/* NULL unless it has failed. */
const GError *job_failure(Job *job);
/* What it last reported, or NULL. */
char *job_progress(Job *job);
