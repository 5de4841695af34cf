/* Certificates as text, which is never decoded. Results are for free(), or NULL if memory runs out. */
#pragma once

#include "wire/codec.h"

/* Gives the next whole certificate, with its marks and its last newline, and moves `*text` past it. */
bool pem_next(const char **text, Slice *certificate);
/* `bundle` with each certificate of `wanted`, and without those that are in `former` alone. */
char *pem_merge(const char *bundle, const char *former, const char *wanted);
/* The JSON of Chromium's CACertificates policy. */
char *pem_to_browser_policy(const char *roots);
