/* What a keeper or a VMM that had been taken over would try. See proof.h. */
#pragma once

#include "keeper/protocol.h"

/* All are the proof's own. The base's disk and memory are KEEPER_FD_ROOT_FILE and KEEPER_FD_MEMORY. */
typedef struct {
    const char *directory; /* holds the next two */
    const char *abstract_name;
    uint16_t port;                      /* on 127.0.0.1 */
    uint32_t neighbour_pid, keeper_pid; /* as the server sees them */
} Targets;

#define TARGET_CANARY "canary"
#define TARGET_SOCKET "socket"

typedef enum {
    PLACE_KEEPER = 1 << 0,
    PLACE_VMM = 1 << 1,
} Place;

typedef struct {
    const char *name;
    Place barred_in;
    bool (*succeeds)(const Targets *targets); /* or sets errno */
} Attempt;

#define ATTEMPT_COUNT 13
extern const Attempt attempts[ATTEMPT_COUNT];

/* For each attempt, 0 if it succeeded, and otherwise errno. */
typedef struct {
    uint32_t errors[ATTEMPT_COUNT];
} Outcomes;

CodecFunc targets_codec, outcomes_codec;

/* Makes them all, from this process. */
Outcomes attempts_make(const Targets *targets);

/* The hidden command `berth attempts`, which makes them wherever it has been put. Its KEEPER_FD_OWNER is the
 * far end of the channel that attempts_ask() is given. */
#define ATTEMPTS_COMMAND "attempts"
int attempts_main(int argc, char **argv);
bool attempts_ask(Channel *channel, const Ctx *ctx, const Targets *targets, Outcomes *outcomes,
                  GError **error);
