/* Values that the whole installation has one of, by name. */
#pragma once

#include "catalog/catalog.h"

/* Keeps the value that is there, if there is one. */
bool installation_value_offer(Txn *txn, const char *name, GBytes *sealed, GError **error);
GBytes *installation_value_get(Txn *txn, const char *name, GError **error);
