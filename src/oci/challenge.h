/* What a registry asks for in WWW-Authenticate. */
#pragma once

#include "base/error.h"

typedef struct {
    bool basic, bearer;
    char *realm, *service; /* Bearer's; or NULL */
} Challenge;

/* Adds what one field says to a challenge that started zeroed. Schemes that it does not know are left out. */
void challenge_parse(const char *field, Challenge *challenge);
void challenge_clear(Challenge *challenge);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Challenge, challenge_clear)
