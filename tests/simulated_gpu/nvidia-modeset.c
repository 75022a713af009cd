// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
#include <linux/module.h>

MODULE_DESCRIPTION("A simulated driver");
MODULE_LICENSE("GPL");
