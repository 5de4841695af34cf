/* The calls on watches: those that last as long as their connection, and those that are kept under an id. */
#pragma once

#include "connection.h"

CallFunc call_watch, call_watch_read, call_watch_close;
