description: A minimal system with its identity and disk layout
type: element
