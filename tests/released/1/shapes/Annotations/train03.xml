<annotation>
<filename>train03.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>red</name><bndbox><xmin>16</xmin><ymin>33</ymin><xmax>54</xmax><ymax>62</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>68</xmin><ymin>39</ymin><xmax>93</xmax><ymax>76</ymax></bndbox></object>
</annotation>
