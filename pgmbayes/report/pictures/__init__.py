"""Pictures of results. All lengths in this package are in points.

Each picture is described once, as a ``chart.Panel``, as ``chart.Panels`` or as a ``sheet.Sheet``.
``figures`` draws such a description with Matplotlib, and ``markup`` writes it for a page.
"""
