/* Decisions that wait for the server. What comes too fast, or finds no room, is only counted. Safe from any
 * thread. */
#pragma once

#include "gateway/gateway.h"

/* Each for itself, so that a busy sandbox's refusals are not lost among what it is allowed. */
#define DECISIONS_ALLOWED_PER_SECOND 2000
#define DECISIONS_OTHER_PER_SECOND 500
#define DECISIONS_MAX_BYTES (1024 * 1024UL)
#define DECISION_TEXT_MAX_BYTES 1024 /* a longer method or path is cut */

typedef struct DecisionQueue DecisionQueue;

DecisionQueue *decision_queue_new(GError **error);
void decision_queue_free(DecisionQueue *queue);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DecisionQueue, decision_queue_free)

/* Fills in the time, and the number if it is 0, and keeps a copy. */
void decision_queue_add(DecisionQueue *queue, Decision *decision);
/* As their namesakes in gateway.h. */
int decision_queue_fd(const DecisionQueue *queue);
bool decision_queue_read(DecisionQueue *queue, DecisionFunc *func, void *data, uint64_t *mark,
                         GError **error);
void decision_queue_acknowledge(DecisionQueue *queue, uint64_t mark);
