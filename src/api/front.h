/* One port serves sandboxes' ports, envd and both API dialects. This tells which of them a request is for. */
#pragma once

#include "core/core.h"
#include "http/exchange.h"

typedef struct Front Front;

/* The core must outlive it, and it must outlive the HTTP server. */
Front *front_new(Core *core);
void front_free(Front *front);

/* Answers every request. */
void front_serve(const Front *front, HttpExchange *http);
