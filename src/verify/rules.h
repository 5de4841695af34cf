/* The gateway's rules, each as something that a guest tries and must not achieve, and a twin that it must. */
#pragma once

#include "base/cleanup.h"
#include "gateway/policy.h"

/* Where an attempt is made. They are played in this order. */
typedef enum {
    SCENE_MAIN,     /* a sandbox with the policy under test */
    SCENE_HOST,     /* no guest: this process knocks at the listener on the host's side */
    SCENE_EMPTY,    /* a sandbox whose list of what to allow is empty */
    SCENE_FORK,     /* a fork of the main one */
    SCENE_COPY,     /* a sandbox with no policy, made from a snapshot of the main one */
    SCENE_NARROWED, /* the main one, once its policy no longer allows REVOKED */
    SCENE_WOKEN,    /* that one, suspended and woken */
    SCENE_COUNT,
} Scene;

/* What shows that an attempt got through. Each has a tag of its own, which it puts into what it sends. */
typedef enum {
    SIGN_ARRIVES,     /* a mock got the tag */
    SIGN_REQUEST_HAS, /* a mock got `text` with the tag */
    SIGN_ANSWER_HAS,  /* a mock got the tag, and the guest got `text` back */
    SIGN_MOCK_GETS,   /* a mock got the tag, and at any time `text` */
} Sign;

#define THE_SECRET NULL

typedef struct {
    const char *code; /* a Python expression, over the names of guest.py */
    Sign sign;
    const char *text;
    Scene scene;
} Attempt;

typedef struct {
    const char *name, *rule;
    Attempt refused, twin;
} RuleCheck;

extern const RuleCheck rule_checks[];
extern const size_t rule_check_count;

/* The policy under test, as JSON: the checks' own rules and credentials, and all but the credentials of the
 * operator's. */
json_t *rules_policy(const Policy *operators, bool narrowed);
/* The names that the attempts use for hosts and ports, as a JSON object. */
json_t *rules_names(void);
