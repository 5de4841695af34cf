/* Accepts the host's connections, and hands each request to its call. */
#pragma once

#include "budget.h"
#include "util.h"

/* Starts the threads, which keep `listener`. */
bool server_start(int listener, const Budget *budget, Error *error);
