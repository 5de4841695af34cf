/* What the checks run on: a server in this process with a data directory of its own, and the mocks. */
#pragma once

#include "api/front.h"
#include "base/progress.h"
#include "base/uuid.h"
#include "http/client.h"
#include "http/server.h"
#include "verify/mocks.h"

#define CANARY_PREFIX "sk-"

/* Random after its prefix, so that it is nowhere by chance. */
typedef struct {
    char text[sizeof CANARY_PREFIX + 48];
} Canary;

Canary canary_new(void);

#define RIG_SECRET "canary"

typedef struct {
    const Ctx *ctx;
    char *directory;
    Mocks *mocks;
    HttpServer *http;
    Core *core;
    Front *front;
    HttpClient *client;
    char *key;
    Caller caller;
    Canary secret; /* the value of RIG_SECRET */
} Rig;

/* Points the settings at the mocks, and returns when a sandbox can be created. Clear it in either case. */
bool rig_open(Rig *rig, const Island *island, Config *config, const Progress *progress, GError **error);
/* Deletes every sandbox and the directory, even if the Ctx has ended. */
void rig_clear(Rig *rig);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rig, rig_clear)

/* These call the API, and take `body`, which may be NULL. The target is `path`, or else "/v1/sandboxes/", the
 * sandbox and `verb`. */

/* The answer, whatever its status, followed by a NUL. */
GBytes *rig_fetch(Rig *rig, const char *method, const char *path, json_t *body, int *status, GError **error);
/* The answer of a call that must succeed. Of one that starts an operation, that operation's result. */
json_t *rig_call(Rig *rig, const char *method, const char *sandbox, const char *verb, json_t *body,
                 GError **error);
/* Gives the sandbox's id. */
char *rig_create(Rig *rig, json_t *body, GError **error);
/* Gives the snapshot's id. */
char *rig_checkpoint(Rig *rig, const char *sandbox, GError **error);
/* Runs a program as root, and gives its output. It must exit with 0. */
char *rig_exec(Rig *rig, const char *sandbox, const char *const *argv, const char *input, GError **error);
