- id: tubes
  invoice: invoices/a-1001.txt
  expected:
    number: A-1001
    vendor: { name: Example Spokes, city: Lyon }
    items:
      - { name: Bell, count: 1, price: 9 }
      - { name: Inner tube, count: 2, price: 6.5 }
    total: 22

- id: saddle
  invoice: invoices/2207.txt
  expected:
    number: "2207"
    vendor: { name: Sample Saddles, city: Ghent }
    items:
      - { name: Saddle, count: 1, price: 48 }
      - { name: Bar tape, count: 3, price: 4.1 }
    total: 60.3

- id: chain
  invoice: invoices/77.txt
  expected:
    number: "77"
    vendor: { name: Model Chains, city: Porto }
    items:
      - { name: Chain, count: 1, price: 19.95 }
    total: 19.95
