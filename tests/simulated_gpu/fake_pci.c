// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0
/*
 * A PCI bus with one device that has a T4's id and nothing behind it. With `slots` at 2 it also
 * has an NVSwitch, and at 3 a bridge to NVLink 5, whose id no driver knows.
 */
#include <linux/module.h>
#include <linux/pci.h>

#define VPD 0x40

static unsigned int slots = 1;
module_param(slots, uint, 0644);

static u8 config[3][256] = {
	{
		[PCI_VENDOR_ID] = 0xde, 0x10,
		[PCI_DEVICE_ID] = 0xb8, 0x1e,
		[PCI_CLASS_DEVICE] = 0x02, 0x03,
	}, {
		[PCI_VENDOR_ID] = 0xde, 0x10,
		[PCI_DEVICE_ID] = 0xa3, 0x22,
		[PCI_CLASS_DEVICE] = 0x80, 0x06,
	}, {
		[PCI_VENDOR_ID] = 0xb3, 0x15,
		[PCI_DEVICE_ID] = 0xfe, 0xff,
		[PCI_STATUS] = PCI_STATUS_CAP_LIST,
		[PCI_CLASS_DEVICE] = 0x07, 0x02,
		[PCI_CAPABILITY_LIST] = VPD,
		[VPD] = PCI_CAP_ID_VPD,
	},
};

/* A name, one read-only field, and the end. */
static const u8 product_data[64] = "\x82\x06\x00" "Bridge" "\x90\x0e\x00" "VA\x0b" "SMDL=SW_MNG" "\x78";

static int read_config(struct pci_bus *bus, unsigned int function, int where, int size, u32 *value)
{
	unsigned int slot = PCI_SLOT(function);
	bool is_there = !PCI_FUNC(function) && slot < slots && slot < ARRAY_SIZE(config);

	*value = is_there ? 0 : ~0U;
	if (is_there && where + size <= sizeof(config[0]))
		memcpy(value, config[slot] + where, size);
	return PCIBIOS_SUCCESSFUL;
}

static int write_config(struct pci_bus *bus, unsigned int function, int where, int size, u32 value)
{
	if (PCI_SLOT(function) == 2 && where == VPD + PCI_VPD_ADDR) {
		memcpy(config[2] + VPD + PCI_VPD_DATA, product_data + (value & 0x3c), 4);
		config[2][VPD + PCI_VPD_ADDR + 1] = PCI_VPD_ADDR_F >> 8;
	}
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
