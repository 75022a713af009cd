// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* Depends on nvidia.ko, and takes whichever major number is free. */
#include <linux/fs.h>
#include <linux/module.h>

extern int simulated_gpus;
static const struct file_operations operations = { .owner = THIS_MODULE };
static int major;

static int __init start(void)
{
	major = simulated_gpus ? register_chrdev(0, "nvidia-uvm", &operations) : -ENODEV;
	return min(major, 0);
}

static void __exit stop(void)
{
	unregister_chrdev(major, "nvidia-uvm");
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("A simulated driver");
MODULE_LICENSE("GPL");
