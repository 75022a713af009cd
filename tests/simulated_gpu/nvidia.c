// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* What the installer and the toolkit see of nvidia.ko: major numbers and files in /proc. */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

int simulated_gpus = 1;
EXPORT_SYMBOL(simulated_gpus);
module_param_named(NVreg_Simulated, simulated_gpus, int, 0444);

static const struct file_operations operations = { .owner = THIS_MODULE };
static struct proc_dir_entry *folder, *switches;
static int switch_major;

static int information(struct seq_file *file, void *unused)
{
	seq_puts(file, "Model: \t\t Simulated GPU\nDevice Minor: \t 0\n");
	return 0;
}

static int __init start(void)
{
	struct pci_dev *nvswitch = pci_get_device(PCI_VENDOR_ID_NVIDIA, 0x22a3, NULL);
	struct proc_dir_entry *bound;

	switches = proc_mkdir("driver/nvidia-nvswitch", NULL);
	bound = proc_mkdir("devices", switches);
	if (nvswitch)
		proc_mkdir(pci_name(nvswitch), bound);
	pci_dev_put(nvswitch);
	switch_major = register_chrdev(0, "nvidia-nvswitch", &operations);

	folder = proc_mkdir("driver/nvidia", NULL);
	proc_create_single("information", 0, proc_mkdir("0001:00:00.0", proc_mkdir("gpus", folder)),
			   information);
	return register_chrdev(195, "nvidia", &operations);
}

static void __exit stop(void)
{
	unregister_chrdev(195, "nvidia");
	unregister_chrdev(switch_major, "nvidia-nvswitch");
	proc_remove(switches);
	proc_remove(folder);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("A simulated driver");
MODULE_LICENSE("GPL");
MODULE_VERSION(DRIVER_VERSION);
