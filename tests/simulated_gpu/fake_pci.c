// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/* A PCI bus with one device that has a T4's id and nothing behind it. */
#include <linux/module.h>
#include <linux/pci.h>

static const u8 config[256] = {
	[PCI_VENDOR_ID] = 0xde, 0x10,
	[PCI_DEVICE_ID] = 0xb8, 0x1e,
	[PCI_CLASS_DEVICE] = 0x02, 0x03,
};

static int read_config(struct pci_bus *bus, unsigned int slot, int where, int size, u32 *value)
{
	*value = slot ? ~0U : 0;
	if (!slot && where + size <= sizeof(config))
		memcpy(value, config + where, size);
	return PCIBIOS_SUCCESSFUL;
}

static int write_config(struct pci_bus *bus, unsigned int slot, int where, int size, u32 value)
{
	return PCIBIOS_SUCCESSFUL;
}

static int __init start(void)
{
	static struct pci_ops operations = { .read = read_config, .write = write_config };
	static struct pci_sysdata where = { .domain = 1, .node = NUMA_NO_NODE };
	struct pci_bus *bus = pci_scan_bus(0, &operations, &where);

	if (!bus)
		return -ENODEV;
	pci_bus_add_devices(bus);
	return 0;
}

module_init(start);
MODULE_DESCRIPTION("A simulated GPU on the PCI bus");
MODULE_LICENSE("GPL");
