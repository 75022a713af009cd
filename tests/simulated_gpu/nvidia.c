// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* What the installer and the toolkit see of nvidia.ko: a major number and a file in /proc. */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

int simulated_gpus = 1;
EXPORT_SYMBOL(simulated_gpus);
module_param_named(NVreg_Simulated, simulated_gpus, int, 0444);

static const struct file_operations operations = { .owner = THIS_MODULE };
static struct proc_dir_entry *folder;

static int information(struct seq_file *file, void *unused)
{
	seq_puts(file, "Model: \t\t Simulated GPU\nDevice Minor: \t 0\n");
	return 0;
}

static int __init start(void)
{
	folder = proc_mkdir("driver/nvidia", NULL);
	proc_create_single("information", 0, proc_mkdir("0001:00:00.0", proc_mkdir("gpus", folder)),
			   information);
	return register_chrdev(195, "nvidia", &operations);
}

static void __exit stop(void)
{
	unregister_chrdev(195, "nvidia");
	proc_remove(folder);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("A simulated driver");
MODULE_LICENSE("GPL");
MODULE_VERSION(DRIVER_VERSION);
