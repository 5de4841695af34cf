/* The calls that move a whole directory, with its modes, times and symbolic links. */
#pragma once

#include "connection.h"

CallFunc call_tree_read, call_tree_write;
