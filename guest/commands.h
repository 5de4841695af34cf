/* The calls that start, follow and control commands. */
#pragma once

#include "connection.h"

CallFunc call_spawn, call_attach, call_input, call_close_input, call_signal, call_resize, call_process_list,
    call_process_get, call_process_find;
